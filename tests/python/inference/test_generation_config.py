"""A model's generation_config.json applies wherever the caller gives no value, as in transformers."""

import json
import shutil

import pytest
import torch
from transformers import GenerationConfig

from octavo import Model
from serving import Server, chat_model, word_translator

PROMPT = "The miller"
CHAT = [{"role": "user", "content": "Zoë forgot"}]
LENGTH = 24
SAMPLED = {"temperature": 1.6, "top_k": 30, "top_p": 0.9, "min_p": 0.2, "repetition_penalty": 1.3}
SAMPLED |= {"presence_penalty": 0.4, "frequency_penalty": 0.3}
NEUTRAL = {"top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("plain"))


@pytest.fixture
def configured(base, tmp_path):
    def copy(source=base.folder, **settings):
        folder = shutil.copytree(source, tmp_path / "configured", dirs_exist_ok=True)
        (folder / "generation_config.json").write_text(json.dumps(settings))
        return folder

    return copy


def as_flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def generate(octavo, folder, *flags, device="cpu"):
    usual = ["--prompt", PROMPT, "--max-tokens", LENGTH, "--precision", "fp32", "--device", device, "--json"]
    done = octavo("generate", "--model", folder, *usual, *flags)
    return json.loads(done.stdout) | {"log": done.stderr}


def reference(base, prompt=PROMPT, **settings):
    ids = base.tokenizer(prompt).input_ids if isinstance(prompt, str) else prompt
    config = GenerationConfig(**{"eos_token_id": 1, "pad_token_id": 1, "max_new_tokens": LENGTH} | settings)
    return base.model.generate(torch.tensor([ids]), generation_config=config)[0, len(ids) :].tolist()


def greedy_settings(base):
    """Each of them changes the output."""
    settings = {"do_sample": False, "repetition_penalty": 0.7}
    settings["suppress_tokens"] = [*reference(base, **settings)[1:4], 9999]
    settings["bad_words_ids"] = [reference(base, **settings)[1:2]]
    settings["begin_suppress_tokens"] = reference(base, **settings)[:1]
    return settings


def test_every_front_decodes_as_transformers_does(octavo, base, configured, device):
    settings = greedy_settings(base)
    folder, expected = configured(**settings), reference(base, **settings)
    prompt = base.tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=False)
    answer = reference(base, prompt, **settings, eos_token_id=[1, 3])

    result = generate(octavo, folder, device=device)
    assert result["ids"] == expected
    assert "Decoding: greedy, repetition penalty 0.7, " in result["log"]
    logs = base.model(torch.tensor([result["prompt_ids"] + expected[:-1]])).logits[0, -len(expected) :].log_softmax(-1)
    assert result["logprobs"] == pytest.approx(logs[range(len(expected)), expected].tolist(), abs=1e-4)
    assert generate(octavo, folder, "--draft", base.folder, device=device)["ids"] == expected

    with Model(folder, device=device, precision="fp32", cache_tokens=256) as model:
        assert model.generate(PROMPT, max_tokens=LENGTH, top_p=None).ids == expected
        assert model.generate(CHAT, max_tokens=LENGTH).ids == answer

    with Server(octavo, folder, "--precision", "fp32", device=device) as server:
        choice = server.json("/v1/completions", {"prompt": PROMPT, "max_tokens": LENGTH, "temperature": None})[
            "choices"
        ][0]
        assert choice["text"] == result["text"]
        choice = server.json("/v1/chat/completions", {"messages": CHAT, "max_tokens": LENGTH})["choices"][0]
        assert choice["message"]["content"] == base.tokenizer.decode(answer, skip_special_tokens=True)
        assert server.json("/page/model")["temperature"] == 0
        assert "Decoding: greedy" in server.log()


def test_a_token_that_is_suppressed_at_the_start_may_come_later(octavo, base, configured):
    settings = {"do_sample": False, "begin_suppress_tokens": list(range(339))}
    ids = generate(octavo, configured(**settings))["ids"]
    assert ids == reference(base, **settings)
    assert ids[0] == 339 != ids[1]


@pytest.mark.parametrize("name", SAMPLED)
def test_each_sampling_setting_is_the_flags_default(octavo, base, configured, name):
    folder = configured(do_sample=True, **SAMPLED)
    other = {
        name: {"temperature": 0.3, "top_k": 3, "top_p": 0.3, "min_p": 0.8, "repetition_penalty": 0.3}.get(name, -3)
    }
    usual, changed = (generate(octavo, folder, *as_flags(given))["ids"] for given in ({}, other))
    assert usual == generate(octavo, base.folder, *as_flags(SAMPLED))["ids"]
    assert usual != changed == generate(octavo, base.folder, *as_flags(SAMPLED | other))["ids"]


def test_a_callers_neutral_values_win(octavo, base, configured):
    folder = configured(do_sample=True, **SAMPLED)
    plain, usual = (generate(octavo, base.folder, *as_flags(given)) for given in ({"temperature": 1}, SAMPLED))
    with (
        Server(octavo, folder, "--precision", "fp32") as server,
        Model(folder, device="cpu", precision="fp32") as model,
    ):
        for given, expected in (({}, usual), (NEUTRAL | {"temperature": 1}, plain)):
            options = {"max_tokens": LENGTH, "seed": 0} | given
            assert (
                server.json("/v1/completions", {"prompt": PROMPT} | options)["choices"][0]["text"] == expected["text"]
            )
            assert model.generate(PROMPT, **options).ids == expected["ids"]


@pytest.mark.parametrize(
    ("settings", "flags", "meaning"),
    [
        ({"do_sample": True}, [], {"temperature": 1}),
        ({"do_sample": False, "temperature": 2}, [], {"temperature": 0}),
        ({"do_sample": False, "top_k": 3}, ["--temperature", 2], {"temperature": 2, "top_k": 3}),
        ({"temperature": 2, "top_k": -1, "top_p": None}, [], {"temperature": 2}),
        ({"max_length": 3}, [], {"temperature": 0.7}),
        ({"do_sample": False, "top_p": 7, "suppress_tokens": list(range(300))}, ["--generation-config", "off"], {}),
    ],
)
def test_what_a_file_means(octavo, base, configured, settings, flags, meaning):
    assert (
        generate(octavo, configured(**settings), *flags)["ids"]
        == generate(octavo, base.folder, *as_flags(meaning))["ids"]
    )


def test_beams_take_the_suppressed_tokens_and_no_sampling(octavo, base, configured, device):
    search = {"suppress_tokens": reference(base, num_beams=3)[:8], "length_penalty": 2.0}
    result = generate(octavo, configured(do_sample=True, **SAMPLED, **search), "--beams", 3, device=device)
    assert result["ids"] == reference(base, num_beams=3, **search)
    assert "Decoding: 3 beams, length penalty 2, " in result["log"]


def test_one_token_that_is_left_is_the_only_alternative(octavo, configured, device):
    with Server(octavo, configured(suppress_tokens=list(range(339))), device=device) as server:
        body = {"messages": CHAT, "max_tokens": 4, "logprobs": True, "top_logprobs": 5}
        places = server.json("/v1/chat/completions", body)["choices"][0]["logprobs"]["content"]
    assert [[top["token"] for top in place["top_logprobs"]] for place in places] == [[places[0]["token"]]] * 4


def test_what_is_not_applied_is_named(octavo, configured):
    folder = configured(no_repeat_ngram_size=3, typical_p=1.0, num_beams=1, bad_words_ids=[[5, 6]])
    assert "sets bad_words_ids of several tokens, no_repeat_ngram_size, which" in generate(octavo, folder)["log"]


@pytest.mark.parametrize(
    "settings",
    [{"top_p": 2}, {"top_k": 1.5}, {"do_sample": "no"}, {"suppress_tokens": ["a"]}, {"suppress_tokens": [*range(340)]}],
)
def test_a_bad_setting_is_refused_by_name(octavo, configured, settings):
    message = octavo.refuses("generate", "--model", configured(**settings), "--prompt", PROMPT)
    assert all(words in message for words in ("generation_config.json", *settings, "--generation-config off"))


def test_translation_keeps_its_own_search(octavo, configured, tmp_path_factory):
    translator = word_translator(octavo, tmp_path_factory.getbasetemp()) / "model"
    folder = configured(translator, do_sample=True, temperature=100, suppress_tokens=list(range(1, 5000)))
    assert octavo("translate", "--model", folder, "--to", "de", input="Dog Dog\n").stdout == "Hund Hund\n"
    with Server(octavo, folder) as server, Model(folder, device="cpu") as model:
        answer = server.json("/v2/translate", {"text": ["Dog Dog"], "target_lang": "DE"})
        assert answer["translations"][0]["text"] == model.translate("Dog Dog", target="de").text == "Hund Hund"
