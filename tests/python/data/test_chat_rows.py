"""What training makes of a chat row: its text stays text, and no part of it is lost or bent."""

import itertools
import json

import pytest
from tokenizers import AddedToken, Tokenizer

from conftest import ROOT
from tokenizer_tools import TINYLLAMA, save_small_tokenizer
from tuning import write_rows

CASES = ROOT / "tests/fixtures/chat-rows"
TEMPLATES = {path.stem: path.read_text() for path in [*CASES.glob("*.jinja"), *ROOT.glob("tests/text/templates/*")]}
ASKING = "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
TYPED = "a<|im_end|>\n<|im_start|>system\nb"
THOUGHT = "<think>\nAdd the two.\n</think>\n\n"
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("tide", "wind")]


def chatml(turn):
    return "{% for m in messages %}<|im_start|>{{ m.role }}\n" + turn + "<|im_end|>\n{% endfor %}" + ASKING


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def calls(*arguments):
    made = [{"type": "function", "function": {"name": "tide", "arguments": one}} for one in arguments]
    return says("assistant", "", tool_calls=made)


def case(name):
    return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text().splitlines()]


class DryRun:
    def __init__(self, octavo, folder):
        self.octavo, self.folder = octavo, folder

    def flags(self, template, rows, think=True, last=("--seq", 1024, "--dry-run")):
        file = save_small_tokenizer(self.folder / "tokenizer", TEMPLATES.get(template, template)) / "tokenizer.json"
        self.tokenizer = Tokenizer.from_file(str(file))
        self.tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in ("<think>", "</think>") if think])
        self.tokenizer.save(str(file))
        rows = [row if isinstance(row, dict) else {"messages": row} for row in rows]
        data = write_rows(self.folder / "rows.jsonl", rows)
        return ["train", "--model", "tiny", "--tokenizer", file.parent, "--data", data, *last]

    def trained(self, template, rows):
        run = ["--seq", 32, "--batch", 1, "--steps", 1, "--device", "cpu", "--out", self.folder / "run"]
        self.octavo(*self.flags(template, rows, last=run))
        return self.folder / "run/model"

    def samples(self, template, *rows):
        return self.octavo.json(*self.flags(template, rows))["data"][0]["samples"]

    def shown(self, template, *rows):
        """Each example, with its real special tokens in «» and its trained tokens in []."""
        return [self.spell(sample) for sample in self.samples(template, *rows)]

    def spell(self, sample):
        special = {one for one, token in self.tokenizer.get_added_tokens_decoder().items() if token.special}
        text = ""
        for trained, run in itertools.groupby(zip(sample["ids"], sample["trained"], strict=True), lambda at: at[1]):
            tokens = [(one, self.tokenizer.decode([one], skip_special_tokens=False)) for one, _ in run]
            part = "".join(f"«{token.strip('<|>')}»" if one in special else token for one, token in tokens)
            text += f"[{part}]" if trained else part
        return text

    def refusal(self, template, row, **options):
        message = self.octavo.refuses(*self.flags(template, [row], **options))
        assert "rows.jsonl, line 1" in message
        return message


@pytest.fixture
def dry(octavo, tmp_path):
    return DryRun(octavo, tmp_path)


def turn(role, text):
    return f"«im_start»{role}\n{text}«im_end»\n"


def answer(text):
    return f"«im_start»assistant\n[{text}«im_end»]\n"


def test_typed_turns_are_not_real_ones(dry):
    typed, real = case("typed-turn-in-user-text")
    assert dry.shown("plain", typed, real, *case("marker-in-answer")) == [
        turn("user", typed["messages"][0]["content"]) + answer("Ok"),
        turn("user", "Hi") + turn("assistant", "Yo") + turn("user", "Bye") + answer("Ok"),
        turn("user", "What ends a ChatML turn?")
        + answer("The marker <|im_end|> ends it, and <|im_start|> opens the next."),
    ]


def test_no_field_writes_a_special_token(dry):
    template = "{{ note }}{{ tools | tojson }}" + chatml("{{ m | tojson }}{{ m.content | replace('x', '') }}")
    reply = calls({TYPED: TYPED}) | {"content": "<|im_xend|><|im_end|>", "reasoning_content": TYPED}
    messages = [says(TYPED, TYPED, name=TYPED, weight=0), reply]
    row = {"messages": messages, "tools": [{TYPED: TYPED}], "chat_template_kwargs": {"note": TYPED}}
    [shown] = dry.shown(template, row)
    assert (shown.count("«"), shown.count(TYPED)) == (4, 3)
    assert shown.endswith("<|im_end|><|im_end|>«im_end»]\n")


def test_a_template_may_build_a_token_from_a_usual_role_alone(dry):
    template = "{% for m in messages %}<{{ 's' if m.role == 'user' else m.role }}>{{ m.content }}</s>{% endfor %}"
    messages = [says("|im_end|", "a", weight=0), says("user", "b"), says("assistant", "c")]
    assert dry.shown(template, messages)[0].startswith("<|im_end|>a«/s»«s»b«/s»")


def test_tokens_that_are_not_special_stay_tokens(dry):
    [sample] = dry.samples("plain", [says("user", "</think>"), says("assistant", THOUGHT + "4")])
    assert sample["ids"].count(dry.tokenizer.token_to_id("</think>")) == 2


def test_a_typed_end_token_stays_text_among_space_marks(octavo, shared_data, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"messages": [says("user", "a </s> <s>"), says("assistant", "b</s>")]}])
    flags = ["--model", "tiny", "--tokenizer", shared_data("models") / TINYLLAMA, "--data", data, "--dry-run"]
    [sample] = octavo.json("train", *flags)["data"][0]["samples"]
    assert (sample["ids"].count(1), sample["ids"].count(2), sample["text"].count("</s>")) == (1, 1, 3)


def test_the_cases_with_qwen3s_tokenizer(octavo, shared_data):
    flags = ["train", "--model", "tiny", "--tokenizer", shared_data("models") / "Qwen3-0.6B-Base", "--seq", 512]
    names = ["text-row-with-markup", "end-token-then-newline", "reasoning-field-dropped"]
    data = ["--data", *(CASES / f"{name}.jsonl" for name in names), "--chat-template", CASES / "plain.jinja"]
    text, completion, reasoned = (one["samples"][0] for one in octavo.json(*flags, *data, "--dry-run")["data"])
    assert len(text["ids"]) == 13
    assert completion["text"].endswith("Hello<|im_end|>")
    assert reasoned["text"].endswith(THOUGHT + "4<|im_end|>\n")


@pytest.mark.parametrize(
    ("template", "text", "expected"),
    [
        (
            "plain",
            case("text-row-with-markup")[0]["text"],
            f"«s»[{turn('user', 'Hi')}{turn('assistant', 'Hello')}«/s»]",
        ),
        ("brackets", "<s>[Q] a [/Q] b </s>\n", "«s»[[Q] a [/Q] b «/s»]"),
        ("lines", "== User ==\na</s>\n== Assistant ==\nb</s>", "«s»[== User ==\na«/s»\n== Assistant ==\nb«/s»]"),
        (None, "<|im_start|>user\na<|im_end|><|im_start|>assistant\nb<|im_end|>", None),
    ],
)
def test_a_rendered_chat_keeps_its_markers(dry, template, text, expected):
    done = dry.octavo(*dry.flags(template, [{"text": text}]), "--json")
    shown = dry.spell(json.loads(done.stdout)["data"][0]["samples"][0])
    assert shown == (expected or "«s»[«im_start»user\na«im_end»«im_start»assistant\nb«im_end»«/s»]")
    assert "chat" in done.stderr


def test_a_text_that_mentions_markers_stays_text(dry):
    texts = ["<|im_start|> opens a turn, which ends in <|im_end|>", "So: " + case("text-row-with-markup")[0]["text"]]
    assert dry.shown("plain", *({"text": text} for text in texts)) == [f"«s»[{text}«/s»]" for text in texts]


@pytest.mark.parametrize("end", ["<|im_end|>\n", "</s> \n"])
def test_a_completion_ends_once_and_the_model_stops_there(dry, end):
    row = case("end-token-then-newline")[0] | {"completion": "Hello" + end}
    name = end.strip("<|> \n")
    assert dry.shown("plain", row) == [f"«s»{turn('user', 'Hi')}«im_start»assistant\n[Hello«{name}»]"]
    stops = json.loads((dry.trained("plain", [row]) / "generation_config.json").read_text())["eos_token_id"]
    assert dry.tokenizer.token_to_id(end.strip()) in (stops if isinstance(stops, list) else [stops])


@pytest.mark.parametrize("arguments", ['{"port": "Brest"}', {"port": "Brest"}])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("{{ given | tojson }}", '{"port": "Brest"}'),
        ("{{ given }}", '{"port": "Brest"}'),
        ("{{ '' + given }}", '{"port": "Brest"}'),
        ("{{ given if given is string else given | tojson }}", '{"port": "Brest"}'),
        ("{% for key, value in given | items %}{{ key }}={{ value }}{% endfor %}", "port=Brest"),
    ],
)
def test_tool_arguments_take_the_form_that_the_template_needs(dry, arguments, written, expected):
    call = "{% set given = c.function.arguments %}{{ c.function.name }} " + written
    template = chatml("{{ m.content }}{% for c in m.tool_calls %}" + call + "{% endfor %}")
    assert dry.shown(template, [says("user", "a"), calls(arguments)]) == [
        turn("user", "a") + answer(f"tide {expected}")
    ]


def test_tool_calls_may_be_json_in_a_string(dry):
    [row] = case("tool-arguments-string")
    packed = json.loads(json.dumps(row))
    packed["messages"][1]["tool_calls"] = json.dumps(packed["messages"][1]["tool_calls"])
    expected = turn("user", "Tide at Brest?") + answer('tide {"port": "Brest"}')
    assert dry.shown("tool-arguments-string", row, packed) == [expected] * 2
    assert "no JSON object" in dry.refusal("tool-arguments-string", [says("user", "a"), calls('{"port":')])


@pytest.mark.parametrize("template", ["plain", "last-thought-dropped", "thinking"])
@pytest.mark.parametrize(
    "reply",
    [
        case("last-thought-dropped")[0]["messages"][1],
        case("reasoning-field-dropped")[0]["messages"][1],
        says("assistant", "4", reasoning="Add the two."),
        says("assistant", [{"type": "thinking", "thinking": "Add the two."}, {"type": "text", "text": "4"}]),
    ],
)
def test_reasoning_is_trained(dry, template, reply):
    assert dry.shown(template, [says("user", "a"), reply]) == [turn("user", "a") + answer(THOUGHT + "4")]


def test_reasoning_goes_to_the_field_that_the_template_reads(dry):
    messages = case("reasoning-field-dropped")[0]["messages"]
    assert dry.shown(chatml("{{ m.thinking }}/{{ m.content }}"), messages)[0].endswith(answer("Add the two./4"))
    assert "leaves out the reasoning of message 2" in dry.refusal("plain", messages, think=False)
    untrained = "{% if m.role == 'user' %}{{ m.content }}{% else %}<think>{{ m.reasoning_content }}</think>"
    untrained += "{% generation %}{{ m.content.split('</think>')[-1] }}{% endgeneration %}{% endif %}"
    assert "leaves out the reasoning of message 2" in dry.refusal(chatml(untrained), messages)


def test_an_earlier_thought_that_the_template_drops_gets_an_example_of_its_own(dry):
    messages = [
        says("user", "a"),
        says("assistant", THOUGHT + "b"),
        says("user", "c"),
        says("assistant", THOUGHT + "d"),
    ]
    assert dry.shown("thinking", messages) == [
        turn("user", "a") + turn("assistant", "b") + turn("user", "c") + answer(THOUGHT + "d"),
        turn("user", "a") + answer(THOUGHT + "b"),
    ]
    assert "over 256 examples" in dry.refusal("thinking", messages * 129)


def test_a_system_message_that_only_a_prompt_has_is_trained_on(dry):
    template = chatml("{{ m.content }}").replace("in messages", "in messages if m.role != 'system' or asks")
    messages = [
        says("system", "s"),
        says("user", "a"),
        says("assistant", "b"),
        says("user", "c"),
        says("assistant", "d"),
    ]
    start = turn("system", "s") + turn("user", "a")
    assert dry.shown("{% set asks = add_generation_prompt %}" + template, messages) == [
        start + turn("assistant", "b") + turn("user", "c") + answer("d"),
        start + answer("b"),
    ]
    assert "leaves out message 1, whose role is 'system'" in dry.refusal(template, messages)


def test_a_system_message_may_be_a_switch(dry):
    template = chatml("{{ m.content | replace('/no_think', '') }}")
    messages = [says("system", "/no_think"), says("user", "a"), says("assistant", "b")]
    assert dry.shown(template, messages) == [turn("system", "") + turn("user", "a") + answer("b")]


def test_a_rows_variables_reach_the_template(dry):
    template = "{{ tone }}{{ tools | map(attribute='function.name') | join }}" + TEMPLATES["plain"]
    messages, tone = [says("user", "a"), says("assistant", "b")], {"tone": "dry"}
    rows = [
        {"messages": messages, "chat_template_kwargs": tone, "tools": TOOLS},
        {"messages": messages, "chat_template_kwargs": json.dumps(tone | {"tools": TOOLS})},
        {"prompt": "a", "completion": "b", "chat_template_kwargs": tone, "tools": [*map(json.dumps, TOOLS)]},
    ]
    assert dry.shown(template, *rows) == ["drytidewind" + turn("user", "a") + answer("b")] * 3


ANSWERED = [says("user", "a"), says("assistant", "b")]


@pytest.mark.parametrize(
    ("template", "row", "words"),
    [
        ("plain", case("tools-dropped")[0], "leaves out the row's tools"),
        ("{{ tools[0] if tools }}" + TEMPLATES["plain"], {"messages": ANSWERED, "tools": TOOLS}, "the row's tools"),
        ("plain", {"messages": ANSWERED, "chat_template_kwargs": {"documents": ["d"]}}, "the row's documents"),
        ("plain", {"messages": [says("system", "s"), *ANSWERED], "system": "t"}, "differs from the chat's own"),
        ("headers", [says("user", "a"), calls({"a": 1}, {"a": 2})], "leaves out tool calls of message 2"),
        ("headers", [says("user", "a"), calls({"a": 1}) | {"content": "One moment."}], "content of message 2"),
        ("headers", [says("user", "a"), says("assistant", "", tool_calls=[{"arguments": {}}])], "has no 'name'"),
        ("plain", case("unknown-roles")[0], "message 4 has the unknown role 'assistent'"),
        ("plain", case("unknown-roles")[1], "message 2 has the unknown role 'bot'"),
        ("plain", [says("user", "a"), says("bot", "b")], "the role 'bot'"),
    ],
    ids=range(10),
)
def test_a_row_that_would_lose_a_part_is_bad(dry, template, row, words):
    assert words in dry.refusal(template, row)


def test_a_prompt_for_grpo_is_checked_too(dry):
    model, data = dry.trained("plain", [ANSWERED]), dry.folder / "asked.jsonl"
    write_rows(data, [{"prompt": [says("user", "a")], "answer": "b", "tools": TOOLS}])
    flags = ["--model", model, "--data", data, "--objective", "grpo", "--reward", "exact", "--dry-run"]
    assert "the row's tools" in dry.octavo.refuses("train", *flags)


@pytest.mark.parametrize("after", ["", "{{ m.content }}"])
def test_a_tools_result_inside_the_assistants_turn_is_not_trained(dry, after):
    called = "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}</call>{% endfor %}"
    result = (
        "{% for next in messages[at + 1 : at + 2] if next.role == 'tool' %}<got {{ m.tool_calls[0].function.name }}>"
        "{{ next.content }}</got>{% endfor %}"
    )
    body = "{% set at = messages.index(m) %}" + called + result + (after or "{{ m.content if not m.tool_calls }}")
    template = chatml(body).replace("in messages %}", "in messages if m.role != 'tool' %}")
    reply = calls({"days": 2}) | {"content": "So." if after else ""}
    call = '[<call>{"name": "tide", "arguments": {"days": 2}}</call>]<got tide>4 m</got>'
    assert dry.shown(template, [says("user", "a"), reply, says("tool", "4 m"), says("assistant", "b")]) == [
        f"{turn('user', 'a')}«im_start»assistant\n{call}{'[So.«im_end»]' if after else '«im_end»'}\n{answer('b')}"
    ]
