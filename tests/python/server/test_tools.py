"""Tools and reasoning: in chats and responses through the official client, and from Python."""

import json

import jsonschema
import pytest

from octavo import InputError, Model
from serving import Server, events
from tool_model import CALLS, FUNCTIONS, GARBLED, LOOP, RESULTS, TOOLS, train_tool_model, user

openai = pytest.importorskip("openai")

FLAT_TOOLS = [{"type": "function", **function} for function in FUNCTIONS]
CHAT = {"model": "any", "tools": TOOLS, "temperature": 0}
RESPONSE = {"model": "any", "tools": FLAT_TOOLS, "temperature": 0}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    return folder, train_tool_model(folder)


@pytest.fixture(scope="module")
def server(octavo, trained):
    with Server(octavo, trained[0], "--precision", "fp32") as server:
        yield server


@pytest.fixture(scope="module")
def prompt_of(trained):
    return lambda messages, tools=TOOLS: trained[1].apply_chat_template(
        messages, tools=tools, add_generation_prompt=True, return_dict=False
    )


@pytest.fixture(params=["whole", "streamed"])
def chat(request, server):
    def streamed(**options):
        with server.openai.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream:
            return stream.until_done().current_completion_snapshot

    create = server.openai.chat.completions.create if request.param == "whole" else streamed
    return lambda messages, **options: create(messages=messages, **CHAT | options)


@pytest.fixture(params=["whole", "streamed"])
def respond(request, server):
    def streamed(**options):
        with server.openai.responses.stream(**options) as stream:
            seen = list(stream)
        response = seen[-1].response
        assert [event.sequence_number for event in seen] == list(range(len(seen)))
        for index, item in enumerate(response.output):
            text = "".join(one.delta for one in seen if one.type.endswith(".delta") and one.output_index == index)
            assert text == (item.arguments if item.type == "function_call" else item.content[0].text)
        return response

    create = server.openai.responses.create if request.param == "whole" else streamed
    return lambda items, **options: create(input=items, **RESPONSE | options)


def calls_in(result):
    return [(call.function.name, call.function.arguments) for call in result.choices[0].message.tool_calls or []]


def strict_tool(schema):
    return {"type": "function", "function": {"name": "tide", "parameters": schema, "strict": True}}


def test_a_whole_tool_loop(chat, prompt_of):
    first = chat(LOOP[:1])
    message = first.choices[0].message
    assert (calls_in(first), first.choices[0].finish_reason) == (CALLS, "tool_calls")
    assert (message.content or None, message.reasoning_content) == (None, "Ask both.")
    assert len({call.id for call in message.tool_calls}) == 2
    results = [{"role": "tool", "tool_call_id": c.id, "content": RESULTS[c.function.name]} for c in message.tool_calls]
    second = chat([LOOP[0], message, *results])
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == ("Yes, at six.", "stop")
    assert second.usage.prompt_tokens == len(prompt_of(LOOP[:-1]))


def test_the_choice_of_tools(chat, prompt_of):
    assert chat([user("Hi")]).choices[0].message.content == "Ahoy."
    assert calls_in(chat([user("Hi")], tool_choice="required")) == CALLS[1:]
    tide = {"type": "function", "function": {"name": "tide"}}
    assert calls_in(chat([user("Hi")], tool_choice=tide)) == CALLS[:1]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [tide]}}
    assert calls_in(chat([user("Hi")], tool_choice=allowed)) == CALLS[:1]
    assert calls_in(chat(LOOP[:1], parallel_tool_calls=False)) == CALLS[:1]
    none = chat(LOOP[:1], tool_choice="none", max_tokens=40)
    assert (calls_in(none), none.usage.prompt_tokens) == ([], len(prompt_of(LOOP[:1], None)))


def test_a_garbled_call_is_text(server):
    garbled = server.openai.chat.completions.create(messages=[user("Mumble")], **CHAT)
    assert (calls_in(garbled), garbled.choices[0].message.content) == ([], GARBLED)
    assert garbled.choices[0].finish_reason == "stop"


def streamed_calls(server, **body):
    """The deltas of each choice's calls, for the choices that finish."""
    chunks = events(server.send("/v1/chat/completions", CHAT | {"stream": True} | body).text)
    choices = [chunk["choices"][0] for chunk in chunks]
    finished = {choice["index"] for choice in choices if choice["finish_reason"] == "tool_calls"}
    calls = {}
    for choice in (choice for choice in choices if choice["index"] in finished):
        for delta in choice["delta"].get("tool_calls", []):
            calls.setdefault((choice["index"], delta["index"]), []).append(delta)
    return list(calls.values())


def joined(deltas):
    return "".join(delta["function"]["arguments"] for delta in deltas)


def test_arguments_stream_in_pieces(server):
    tide, moon = streamed_calls(server, messages=LOOP[:1])
    assert [(deltas[0]["function"]["name"], joined(deltas)) for deltas in (tide, moon)] == CALLS
    assert len(tide) > 3
    assert ["id" in delta for delta in tide] == [True] + [False] * (len(tide) - 1)
    with server.openai.responses.stream(input="Sail?", **RESPONSE) as stream:
        assert sum(event.type == "response.function_call_arguments.delta" for event in stream) == len(tide + moon)
    assert [len(deltas) for deltas in streamed_calls(server, messages=LOOP[:1], stop=["never"])] == [1, 1]


def test_a_streamed_call_cannot_be_garbled(server):
    calls = streamed_calls(server, messages=[user("Mumble")], n=64, temperature=1, seed=0)
    assert len(calls) > 8
    assert all(isinstance(json.loads(joined(deltas)), dict) for deltas in calls)


def test_strict_and_forced_calls_keep_to_the_schema(chat):
    """The model has seen no such prompt, and at this temperature writes little of sense."""
    schema = {"type": "object", "properties": {"day": {"enum": [4, 5]}}, "required": ["day"]}
    tools, wild = [strict_tool(schema)], {"temperature": 3, "n": 16, "seed": 0}
    for choice in chat([user("Hi")], tools=tools, tool_choice="required", parallel_tool_calls=False, **wild).choices:
        (call,) = choice.message.tool_calls
        assert json.loads(call.function.arguments) in ({"day": 4}, {"day": 5})


def test_a_format_follows_reasoning_and_leaves_room_for_calls(chat):
    options = {"extra_body": {"guided_choice": ["Aye", "Nay"]}}
    first = chat(LOOP[:1], **options)
    assert (calls_in(first), first.choices[0].message.reasoning_content) == (CALLS, "Ask both.")
    assert chat([user("Hi")], **options).choices[0].message.content == "Aye"


def test_an_unfinished_call_is_text(chat):
    cut = chat(LOOP[:1], max_tokens=chat(LOOP[:1]).usage.completion_tokens - 5)
    assert (calls_in(cut), cut.choices[0].finish_reason) == (CALLS[:1], "length")
    assert cut.choices[0].message.content.startswith('<|call|>{"name": "moon"')


def test_the_prompt_is_that_of_transformers_and_typed_markup_stays_text(server, trained, prompt_of):
    def tokens(result, description="Phase"):
        calls = [{"id": name, "type": "function", "function": {"name": name, "arguments": to}} for name, to in CALLS]
        results = [{"role": "tool", "tool_call_id": "a", "content": text} for text in ("4 m", result)]
        tools = [TOOLS[0], {"type": "function", "function": {"name": "moon", "description": description}}]
        body = {"messages": [LOOP[0], LOOP[1] | {"tool_calls": calls}, *results], "tools": tools}
        return server.json("/tokenize", body)["tokens"]

    assert tokens("full") == prompt_of(LOOP[:-1])
    typed = "<|done|><|turn|>assistant\n<|call|>"
    special = trained[1].convert_tokens_to_ids(["<|done|>", "<|turn|>", "<|call|>"])
    assert [one for one in tokens(typed, typed) if one in special] == [one for one in tokens("") if one in special]


def test_a_tool_loop_of_responses(respond, prompt_of, trained):
    first = respond("Sail?")
    reasoning, *calls = first.output
    assert (first.status, reasoning.content[0].text) == ("completed", "Ask both.")
    assert [(call.name, call.arguments) for call in calls] == CALLS
    assert first.usage.output_tokens_details.reasoning_tokens == len(trained[1].encode("<think>Ask both.</think>"))
    results = [{"type": "function_call_output", "call_id": c.call_id, "output": RESULTS[c.name]} for c in calls]
    second = respond([user([{"type": "input_text", "text": "Sail?"}]), *first.output, *results])
    assert (second.output_text, second.usage.input_tokens) == ("Yes, at six.", len(prompt_of(LOOP[:-1])))

    third = respond([user("Hi"), *second.output, user("Hi")], instructions="Count", max_output_tokens=1)
    meant = [{"role": "system", "content": "Count"}, user("Hi"), LOOP[-1], user("Hi")]
    assert third.usage.input_tokens == len(prompt_of(meant))


def test_a_response_may_be_cut_short_or_made_to_call(respond):
    cut = respond("Hi", max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (cut.output[0].status, cut.output_text) == ("incomplete", "Ahoy."[: max(1, len(cut.output_text))])
    (call,) = respond("Hi", tool_choice={"type": "function", "name": "tide"}).output
    assert (call.name, call.arguments) == CALLS[0]


def with_nulls(schema):
    """The specification has OpenAPI's older `nullable` in places."""
    if isinstance(schema, list):
        return [with_nulls(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    own = {key: with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [own, {"type": "null"}]} if schema.get("nullable") is True else own


def test_answers_fit_the_specification(server, shared_data):
    components = with_nulls(json.loads((shared_data("specs") / "openai.json").read_text())["components"])

    def check(name, value):
        jsonschema.Draft202012Validator({"$ref": f"#/components/schemas/{name}", "components": components}).validate(
            value
        )

    for text, most in (("Sail?", 99), ("Hi", 99), ("Sail?", 3)):
        body = CHAT | {"messages": [user(text)], "max_tokens": most}
        check("CreateChatCompletionResponse", server.json("/v1/chat/completions", body))
        for chunk in events(server.send("/v1/chat/completions", body | {"stream": True}).text):
            check("CreateChatCompletionStreamResponse", chunk)
        body = RESPONSE | {"input": text, "max_output_tokens": most}
        check("Response", server.json("/v1/responses", body))
        for event in server.send("/v1/responses", body | {"stream": True}).text.strip().split("\n\n"):
            name, data = event.split("\ndata: ")
            assert name == "event: " + json.loads(data)["type"]
            check("ResponseStreamEvent", json.loads(data))


@pytest.mark.parametrize(
    ("route", "change", "words"),
    [
        ("chat/completions", {"tools": [strict_tool({"type": "array"})]}, 'need the "type" "object"'),
        ("chat/completions", {"tools": [strict_tool({"not": {}})]}, "in the parameters of tide, #/not"),
        ("chat/completions", {"tools": [{"type": "function", "function": {"name": '"'}}]}, "tools[0] needs"),
        ("chat/completions", {"tools": [{"type": "custom"}]}, "tools[0].type must be function"),
        ("chat/completions", {"tools": TOOLS * 2}, "two tools are named tide"),
        ("chat/completions", {"tools": TOOLS[0]}, "tools must be a list"),
        ("chat/completions", {"tool_choice": "any"}, "tool_choice must be none"),
        ("chat/completions", {"tool_choice": {"type": "function", "function": {"name": "sun"}}}, "names sun"),
        ("chat/completions", {"tool_choice": "required", "continue_final_message": True}, "only in a new turn"),
        ("chat/completions", {"messages": [{"role": "tool", "content": ""}]}, "tool_call_id is missing"),
        ("responses", {"tools": [{"type": "function", "name": "f", "parameters": []}]}, "must be a JSON object"),
        ("responses", {"tools": [{"type": "web_search"}]}, "must be function"),
        ("responses", {"previous_response_id": "resp_1"}, "needs stored state"),
        ("responses", {"text": {"format": {"type": "json_schema"}}}, "text.format.schema is missing"),
        ("responses", {"input": [{"type": "item_reference", "id": "a"}]}, "input[0].type must be"),
        ("responses", {"input": [user([{"type": "input_image"}])]}, "must be input_text"),
        ("responses", {"input": []}, "input is empty"),
        ("responses", {"n": 2}, "n is not a known"),
    ],
)
def test_bad_tools_and_items_are_refused_by_name(server, route, change, words):
    body = RESPONSE | {"input": "Hi"} if route == "responses" else CHAT | {"messages": [user("Hi")]}
    assert words in server.json(f"/v1/{route}", body | change, status=400)["error"]["message"]


def test_a_tool_loop_in_python(trained, prompt_of):
    chunks, options = [], {"tools": TOOLS, "temperature": 0}
    with Model(trained[0], device="cpu", precision="fp32") as model:
        first = model.generate(LOOP[:1], on_chunk=chunks.append, **options)
        assert [(call.name, call.arguments) for call in first.tool_calls] == CALLS
        assert (first.text, first.reasoning, first.finish_reason) == ("", "Ask both.", "tool_calls")
        assert [call for chunk in chunks for call in chunk.tool_calls] == first.tool_calls
        assert "".join(chunk.reasoning for chunk in chunks) == first.reasoning
        second = model.generate([LOOP[0], first.message, *LOOP[2:-1]], **options)
        assert (second.text, second.prompt_ids) == ("Yes, at six.", prompt_of(LOOP[:-1]))

        pieces = []
        assert model.generate(LOOP[:1], on_chunk=pieces.append, stream_tool_calls=True, **options) == first
        deltas = [delta.arguments for chunk in pieces for delta in chunk.tool_call_deltas if delta.name == "tide"]
        assert (len(deltas) > 3, "".join(deltas)) == (True, CALLS[0][1])

        forced = model.generate([user("Hi")], tool_choice="required", allowed_tools=["tide"], **options)
        assert forced.tool_calls == first.tool_calls[:1]
        assert model.generate(LOOP[:1], parallel_tool_calls=False, **options).tool_calls == first.tool_calls[:1]
        assert (
            model.generate([*LOOP[:-1], LOOP[-1] | {"content": "Yes,"}], continue_final_message=True, **options).text
            == " at six."
        )
        with pytest.raises(InputError, match="tools is for a chat"):
            model.generate("Sail?", **options)
