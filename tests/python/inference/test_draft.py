"""Speculative decoding changes how soon an output comes, and nothing of it."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from model_tools import PROMPT, edit_json, edit_tensors, read_json, read_tensors, save_random_model
from serving import Server
from styles import gpt2, llama

WAYS_TO_DECODE = [
    {"temperature": 0},
    {"temperature": 0.3, "n": 3},
    {"temperature": 1, "top_k": 20, "top_p": 0.9},
    {"temperature": 0.5, "min_p": 0.3, "stop": ["a", "Z"]},
    {"temperature": 0, "repetition_penalty": 1.3, "presence_penalty": 0.2, "frequency_penalty": 0.1},
    {"temperature": 0.2, "logprobs": 2, "echo": True},
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_random_model(llama(128, 2, 1, 256, 0, max_position_embeddings=200), folder)
    return folder


@pytest.fixture(scope="module")
def draft(model, tmp_path_factory):
    """The model without its last MLP, so some of its draft tokens are right."""
    folder = shutil.copytree(model, tmp_path_factory.mktemp("draft"), dirs_exist_ok=True)
    name = "model.layers.1.mlp.down_proj.weight"
    edit_tensors(folder / "model.safetensors", {name: torch.zeros_like(read_tensors(model)[name])})
    return folder


def answers(server, **more):
    def ask(seed, way):
        body = {"prompt": PROMPT * (1 + seed % 3), "max_tokens": 30 + seed, "seed": seed} | way | more
        return server.json("/v1/completions", body)["choices"]

    with ThreadPoolExecutor(8) as clients:
        return [choice for choices in clients.map(ask, range(24), WAYS_TO_DECODE * 4) for choice in choices]


def check_same_answers(server, expected, **more):
    for choice, alone in zip(answers(server, **more), expected, strict=True):
        assert (choice["text"], choice["finish_reason"]) == (alone["text"], alone["finish_reason"])
        if alone["logprobs"]:
            scores, own = (one["logprobs"]["token_logprobs"][1:] for one in (choice, alone))
            assert scores == pytest.approx(own, abs=1e-4)
    assert 0 < server.metric("accepted_tokens_total") < server.metric("proposed_tokens_total")
    server.wait_until_idle()


@pytest.mark.parametrize("flags", [[], ["--draft-tokens", 1], ["--draft-tokens", 6, "--cache-tokens", 256]])
@pytest.mark.parametrize("is_ngram", [False, True], ids=["model", "ngram"])
def test_a_draft_leaves_every_output_as_it_is(octavo, device, model, draft, flags, is_ngram):
    more = {"logit_bias": {70: 7, 71: 6.5}} if is_ngram else {}  # so that the outputs repeat themselves
    with Server(octavo, model, "--precision", "fp32", device=device) as server:
        expected = answers(server, **more)
    flags = ["--precision", "fp32", "--draft", "ngram" if is_ngram else draft, *flags]
    with Server(octavo, model, *flags, device=device) as server:
        check_same_answers(server, expected, **more)


def test_ngrams_are_used_only_while_they_are_right(octavo, device, model):
    body = {"prompt": PROMPT, "max_tokens": 150, "ignore_eos": True, "seed": 1}
    with Server(octavo, model, "--precision", "fp32", "--draft", "ngram", device=device) as server:
        server.json("/v1/completions", body | {"temperature": 100})
        assert (server.metric("proposed_tokens_total"), server.metric("steps_total")) == (0, 150)
        text = server.json("/v1/completions", body | {"guided_regex": "(abcde){20}[a-z]{50}", "temperature": 100})
        assert text["choices"][0]["text"].startswith("abcde" * 20)
        accepted = server.metric("accepted_tokens_total")
        assert accepted > 60
        assert server.metric("proposed_tokens_total") - accepted < 25


def test_a_draft_model_that_is_wrong_is_dropped(octavo, device, model, tmp_path):
    save_random_model(llama(32, 2, 1, 64, 0, max_position_embeddings=200), tmp_path)
    with Server(octavo, model, "--precision", "fp32", "--draft", tmp_path, device=device) as server:
        server.json("/v1/completions", {"prompt": PROMPT, "max_tokens": 150, "ignore_eos": True, "temperature": 0})
        assert 0 < server.metric("proposed_tokens_total") < 75


def test_a_model_accepts_all_of_its_own_draws(octavo, device, model):
    with Server(octavo, model, "--precision", "fp32", "--draft", model, device=device) as server:
        server.json("/v1/completions", {"prompt": PROMPT, "max_tokens": 41, "ignore_eos": True, "seed": 1})
        steps = server.metric("steps_total")
        assert server.metric("accepted_tokens_total") == server.metric("proposed_tokens_total") == 41 - steps
        assert steps < 11  # which chains of three would take


def test_a_draft_of_another_family_leaves_draws_and_beams_as_they_are(octavo, device, model, tmp_path):
    save_random_model(gpt2(32, 2, 64, 0), tmp_path)
    command = ["generate", "--model", model, "--prompt", PROMPT, "--max-tokens", 20, "--precision", "fp32"]
    for way in (["--temperature", 1], ["--beams", 3]):
        alone, helped = (octavo.json(*command, "--device", device, *way, *more) for more in ([], ["--draft", tmp_path]))
        assert helped["ids"] == alone["ids"]


def test_a_draft_that_cannot_follow_the_model_is_refused(octavo, model, tmp_path):
    command = ["generate", "--model", model, "--prompt", PROMPT, "--draft", tmp_path]
    save_random_model(gpt2(32, 2, 64, 0), tmp_path)
    assert "only 70 positions" in octavo.refuses(*command)
    bpe = read_json(tmp_path / "tokenizer.json")["model"]
    bpe["vocab"] |= {"a": bpe["vocab"]["b"], "b": bpe["vocab"]["a"]}
    edit_json(tmp_path / "tokenizer.json", model=bpe)
    assert "another tokenizer" in octavo.refuses(*command, "--max-tokens", 4)
