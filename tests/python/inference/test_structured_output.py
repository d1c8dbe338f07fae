"""Formats, logit_bias and min_tokens on a model of random weights, which keeps to nothing by itself."""

import datetime
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import jsonschema
import pytest
import torch
from pydantic import UUID4, BaseModel, Field, HttpUrl, TypeAdapter

from octavo import InputError, Model
from ranks import layout
from seeded_schemas import seeded_schema
from serving import Server, chat_model, events
from tuning import Base

ASK = [{"role": "user", "content": "Where?"}]
ROOMY = ["--precision", "fp32", "--context", 2000]


class Stop(BaseModel):
    port: Literal["Kiel", "Zoë"]
    day: int = Field(ge=1, le=31)


class Voyage(BaseModel):
    name: str = Field(max_length=5)
    stops: list[Stop] = Field(min_length=1, max_length=2)
    code: str | None = Field(pattern=r"^[a-c]{3}$")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(octavo, device, base):
    with Server(octavo, base.folder, *ROOMY, device=device) as server:
        yield server


def schema_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "any", "schema": schema}}}


def complete(server, **body):
    return server.json("/v1/completions", {"prompt": "The", "max_tokens": 1500, "seed": 0} | body)["choices"][0]


def closing_bias(base):
    """Left alone, a random model seldom ends a string or a list."""
    return {base.tokenizer.convert_tokens_to_ids(sign): 3 for sign in '"]},'}


def check_json(text, schema):
    jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker(["uuid", "ipv4"])).validate(
        json.loads(text)
    )


def test_each_of_200_seeded_schemas_gives_valid_json(server, base):
    def ask(seed):
        return complete(server, seed=seed, logit_bias=closing_bias(base), **schema_format(seeded_schema(seed)))

    with ThreadPoolExecutor(32) as clients:
        choices = list(clients.map(ask, range(200)))
    finished = [seed for seed, choice in enumerate(choices) if choice["finish_reason"] == "stop"]
    assert len(finished) >= 180
    for seed in finished:
        check_json(choices[seed]["text"], seeded_schema(seed))


@pytest.mark.parametrize(
    "schema",
    [
        {"minimum": 7, "maximum": 9},
        {"required": ["a", "b"]},
        {"type": "array", "minItems": 2, "maxItems": 2},
        {"type": "string", "minLength": 30, "maxLength": 30},
        {"type": "string", "pattern": r"^[^a-z]{20}$"},
        {"type": "string", "pattern": r'^[灯"\\\n]{3}.\D(?:x|\S)[a-]\.[\^z]$'},
        {"type": "string", "minLength": 150},
        *({"type": "string", "format": name} for name in ("email", "uri", "json-pointer", "date-time", "hostname")),
        {"type": "object", "additionalProperties": {"type": "integer"}, "maxProperties": 2},
        {"properties": {"a": {"const": 1}, "b": {"const": 2}, "c": {"const": 3}}, "minProperties": 2},
        {"properties": {"": {"const": 1}, ",": {"const": 2}}, "additionalProperties": {"type": "null"}},
        {"prefixItems": [{"type": "null"}, {"enum": [[1], {"a": "b"}]}], "items": False},
        {"oneOf": [{"type": "null"}, {"type": "integer"}]},
        {"type": "integer", "multipleOf": 7},
        {"type": "integer", "minimum": 0, "maximum": 2**64 - 1},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1e-6},
        {"type": "number", "minimum": -1e-7, "maximum": -1e-8},
        {"type": "number", "minimum": -1, "exclusiveMaximum": 1e9},
        {"type": "string", "pattern": "^a$|^b"},
        {"type": "string", "pattern": r"^a(-\d+)?c$"},
        {"type": "string", "pattern": "^(a{1,2}|a)$"},
    ],
    ids=json.dumps,
)
def test_unusual_schemas_hold_too(server, base, schema):
    body = {"prompt": "The", "max_tokens": 600, "seed": 1, "n": 24, "logit_bias": closing_bias(base)}
    choices = server.json("/v1/completions", body | schema_format(schema))["choices"]
    texts = [choice["text"] for choice in choices if choice["finish_reason"] == "stop"]
    assert texts
    for text in texts:
        check_json(text, schema)


def random_pattern(rng, depth=2):
    def item():
        atom = f"({random_pattern(rng, depth - 1)})" if depth and rng.random() < 0.4 else rng.choice(["a", "b", "[ab]"])
        return atom + rng.choice(["", "", "", "", "?", "*", "+", "{0,2}", "{1,2}", "{2,}"])

    return "|".join("".join(item() for _ in range(rng.randint(1, 2))) for _ in range(rng.choice([1, 1, 2])))


def test_strings_keep_to_random_patterns(server):
    for seed in range(150):
        pattern = random_pattern(random.Random(seed))
        body = {"prompt": "The", "max_tokens": 10, "seed": 1, "n": 12}
        for choice in server.json("/v1/completions", body | schema_format({"pattern": pattern}))["choices"]:
            assert choice["finish_reason"] == "length" or re.fullmatch(pattern, json.loads(choice["text"])), pattern


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


@pytest.mark.parametrize(
    "kind",
    [
        Annotated[Cat | Dog, Field(discriminator="kind")],
        HttpUrl,
        UUID4,
        datetime.date,
        datetime.time,
        datetime.datetime,
    ],
    ids=["union", "url", "uuid", "date", "time", "datetime"],
)
def test_pydantic_takes_what_its_schemas_give(server, base, kind):
    adapter = TypeAdapter(kind)
    body = {"prompt": "The", "max_tokens": 800, "seed": 1, "n": 60, "logit_bias": closing_bias(base)}
    choices = server.json("/v1/completions", body | schema_format(adapter.json_schema()))["choices"]
    assert len({str(adapter.validate_json(choice["text"])) for choice in choices}) > 1


@pytest.mark.parametrize(
    ("schema", "signs", "wanted"),
    [
        ({"type": "number", "exclusiveMinimum": 0}, "1e-", r"\de-\d+"),
        ({"type": "number", "minimum": 0, "maximum": 1}, "0.", r"0\.0{7}"),
        ({"type": "string", "minLength": 1}, "\\n", r"\\n"),
        ({"type": "string", "pattern": "^ab"}, "c", "abc"),
    ],
)
def test_a_constraint_leaves_the_values_that_fit_it(server, base, schema, signs, wanted):
    bias = {base.tokenizer.convert_tokens_to_ids(sign): 7 for sign in signs} | {base.tokenizer.eos_token_id: -9}
    body = {"prompt": "The", "max_tokens": 24, "seed": 1, "n": 100, "logit_bias": bias}
    choices = server.json("/v1/completions", body | schema_format(schema))["choices"]
    assert any(re.search(wanted, choice["text"]) for choice in choices)


def test_the_official_client_parses_a_pydantic_model(server):
    client = server.openai
    parsed = client.chat.completions.parse(model="any", messages=ASK, response_format=Voyage, seed=3)
    voyage = parsed.choices[0].message.parsed
    assert list(json.loads(parsed.choices[0].message.content)) == ["name", "stops", "code"]
    with client.chat.completions.stream(model="any", messages=ASK, response_format=Voyage, seed=3) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == voyage
    response = client.responses.parse(model="any", input=ASK, text_format=Voyage, extra_body={"seed": 3})
    assert (response.output_parsed, response.text.format.name) == (voyage, "Voyage")


def test_objects_patterns_and_choices(server, base):
    for seed in range(6):
        text = complete(server, seed=seed, response_format={"type": "json_object"}, logit_bias=closing_bias(base))
        assert isinstance(json.loads(text["text"]), dict)
        pattern = r"(灯籠|Zoë) \d{2,4}[^\n]{5}€ße[\x01a]{4}"
        text = complete(server, seed=seed, structured_outputs={"regex": pattern})["text"]
        assert re.fullmatch(pattern, text)
        assert complete(server, seed=seed, guided_regex=pattern)["text"] == text
    choices = ["The miller", "The", "Größe", 'a.*|"\n']
    body = {"messages": ASK, "n": 40, "seed": 0, "temperature": 3, "structured_outputs": {"choice": choices}}
    assert {one["message"]["content"] for one in server.json("/v1/chat/completions", body)["choices"]} == set(choices)
    chunks = events(server.send("/v1/completions", {"prompt": "A", "guided_choice": ["灯籠"], "stream": True}).text)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "灯籠"


def test_greedy_decoding_takes_the_likeliest_token_that_fits(server, base):
    ids, prompt = [], base.tokenizer("The").input_ids
    allowed = [one for one in range(len(base.tokenizer)) if re.fullmatch("[a-z]+", base.tokenizer.decode([one]))]
    expected = []
    for _ in range(8):
        scores = base.model(torch.tensor([prompt + ids])).logits[0, -1].log_softmax(0)
        ids.append(max(allowed, key=scores.__getitem__))
        expected.append(scores[ids[-1]].item())
    choice = complete(server, temperature=0, max_tokens=8, min_tokens=8, guided_regex="[a-z]+", logprobs=0)
    assert choice["text"] == base.tokenizer.decode(ids)
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected, abs=1e-4)


def test_logit_bias_and_min_tokens_are_those_of_transformers(server, base):
    prompt, end = torch.tensor([base.tokenizer("The").input_ids]), base.tokenizer.eos_token_id
    first = base.model(prompt).logits[0, -1].argmax().item()
    biases = {first: -100.0, 70: 2.5, end: 30.0}
    listed = [[[token], bias] for token, bias in biases.items()]
    ids = base.model.generate(prompt, do_sample=False, max_new_tokens=20, min_new_tokens=9, sequence_bias=listed)
    body = {"prompt": "The", "temperature": 0, "max_tokens": 20, "min_tokens": 9, "logit_bias": biases}
    result = server.json("/v1/completions", body)
    assert result["usage"]["completion_tokens"] == ids.shape[1] - prompt.shape[1] == 10
    assert result["choices"][0]["text"] == base.tokenizer.decode(ids[0, prompt.shape[1] :], skip_special_tokens=True)
    for more in ({"min_tokens": 50}, {"ignore_eos": True}):  # a format ends all the same
        assert complete(server, guided_choice=["Kiel"], **more)["text"] == "Kiel"


@pytest.mark.parametrize("way", ["draft", "small cache", "ranks"])
def test_a_format_gives_the_same_in_any_engine_and_spares_its_neighbours(octavo, device, base, server, way):
    def ask(engine, seed):
        own = schema_format(seeded_schema(seed)) | {"logit_bias": closing_bias(base)} if seed % 3 else {}
        return complete(engine, seed=seed, max_tokens=60, **own)["text"]

    flags = {"draft": ["--draft", base.folder], "small cache": ["--cache-tokens", 128], "ranks": layout(2)}[way]
    with Server(octavo, base.folder, "--precision", "fp32", *flags, device=device) as other:
        with ThreadPoolExecutor(12) as clients:
            texts = list(clients.map(ask, [other] * 12, range(12)))
        other.wait_until_idle()
    assert texts == [ask(server, seed) for seed in range(12)]


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (schema_format({"type": "text"}), "is not valid"),
        (schema_format({"properties": {"a": {"not": {}}}}), "#/properties/a/not cannot be enforced"),
        (schema_format({"type": "array", "uniqueItems": True}), "uniqueItems cannot be enforced"),
        (schema_format({"type": "number", "multipleOf": 0.5}), "cannot be enforced"),
        (schema_format({"type": "integer", "minimum": 0, "multipleOf": 5}), "#/multipleOf cannot be enforced"),
        (schema_format({"type": "number", "minimum": 0.1234567, "maximum": 0.1234569}), "widen them"),
        ({"guided_choice": ["a\0b"]}, "null character"),
        (schema_format({"pattern": "a+", "maxLength": 3}), "cannot be enforced"),
        (schema_format({"enum": [1, 20], "minimum": 5}), "minimum cannot be enforced beside enum"),
        (schema_format({"type": "string", "enum": [1]}), "must keep to the type"),
        (schema_format({"oneOf": [{"type": "integer"}, {"type": "number"}]}), "cannot be enforced"),
        (schema_format({"allOf": [{"minimum": 1}, {"maximum": 2}]}), "merge them"),
        (schema_format({"$ref": "#/$defs/absent"}), "must name a part of this schema"),
        (schema_format({"$ref": "other.json"}), "must name a part of this schema"),
        (schema_format({"$ref": "#"}), "Circular"),
        (schema_format({"pattern": 'a"'}), "JSON must escape"),
        (schema_format({"type": "integer", "minimum": 3, "maximum": 2}), "is not valid"),
        (schema_format({"required": ["a"], "additionalProperties": False}), "not among the properties"),
        (schema_format({"properties": []}), "must be an object"),
        (schema_format({"type": "string", "pattern": 3}), "must be a string"),
        (schema_format({"minLength": 10**9}), "at most 1,000,000"),
        (schema_format({"description": "a" * 70_000}), "is over 64"),
        (schema_format({"anyOf": [{"const": number} for number in range(2001)]}), "over 2,000 parts"),
        (schema_format({"anyOf": [{"type": "integer", "multipleOf": 999}] * 9}), "too large a grammar"),
        (schema_format(nested(200)), "nest"),
        ({"response_format": {"type": "json_schema"}}, "json_schema is missing"),
        ({"response_format": {"type": "xml"}}, "must be text, json_object or json_schema"),
        ({"guided_json": "{"}, "the schema"),
        ({"guided_regex": "(a"}, "the pattern is not valid"),
        ({"guided_regex": "a(?=b)"}, "the pattern"),
        ({"guided_regex": r"(a)\1"}, "the pattern"),
        ({"guided_regex": "((a{99}){99}){99}"}, "lower its counts"),
        ({"guided_regex": "a" * 5000}, "is over 4"),
        ({"guided_choice": []}, "there are 0 choices"),
        ({"guided_choice": ["a"], "guided_regex": "a"}, "a second format"),
        ({"structured_outputs": {"grammar": "root ::= 'a'"}}, "grammar is not a known"),
        ({"logit_bias": {"the": 1}}, "must have a token id"),
        ({"logit_bias": {"340": 1}}, "from 0 to 339"),
        ({"logit_bias": {"3": 101}}, "from -100 to 100"),
        ({"logit_bias": {"3": 1, "03": 1}}, "twice"),
        ({"min_tokens": 9, "max_tokens": 8}, "min_tokens is 9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused(server, change, words):
    assert words in server.json("/v1/completions", {"prompt": "The"} | change, status=400)["error"]["message"]


def test_formats_in_python(base):
    with Model(base.folder, device="cpu", precision="fp32", context=2000) as model:
        Voyage.model_validate_json(model.generate(ASK, json_schema=Voyage, max_tokens=1500).text)
        answer = model.generate("The", json_object=True, logit_bias=closing_bias(base), max_tokens=1500)
        assert isinstance(json.loads(answer.text), dict)
        assert len(model.generate("The", logit_bias={1: 100}, min_tokens=4).ids) == 5
        assert model.generate("The", logit_bias={70: 100}, stop_token_ids=[70]).ids == [70]
        assert {one.text for one in model.generate_batch(["The"] * 20, choices=["a", "b"], temperature=9)} == {"a", "b"}
        for options, words in [
            ({"regex": "a", "choices": ["a"]}, "only one"),
            ({"regex": "a", "beams": 2}, "one beam"),
        ]:
            with pytest.raises(InputError, match=words):
                model.generate("The", **options)


def test_a_tokenizer_of_pieces_keeps_its_spaces_and_may_lack_a_character(tmp_path):
    Base("pieces", "The miller counted three lanterns.\n" * 9, tmp_path)
    with Model(tmp_path, device="cpu", precision="fp32") as model:
        assert model.generate(ASK, regex=" The  miller").text == " The  miller"
        for pattern, words in [("灯", "no output"), ("a灯", "has no token")]:
            with pytest.raises(InputError, match=words):
                model.generate(ASK, regex=pattern)
        assert model.generate(ASK, choices=["three"]).text == "three"


def test_the_benchmark_runs_under_schemas(octavo, base, tmp_path):
    (tmp_path / "schemas").write_text("".join(json.dumps(seeded_schema(seed)) + "\n" for seed in range(3)))
    flags = ["--shape", base.folder, "--tokenizer", base.folder, "--schemas", tmp_path / "schemas", "--requests", 4]
    assert octavo.json("bench", "infer", *flags, "--input", 4, "--output", 90, "--device", "cpu")["steps"] >= 90
