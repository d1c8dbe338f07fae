"""What the inference engine does beyond matching transformers, which test_models.py checks."""

import json
import xml.etree.ElementTree as ET

import pytest
import torch
from transformers import Qwen2Config

from model_tools import PROMPT, edit_tensors, read_tensors, save_random_model
from styles import llama


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_random_model(llama(128, 2, 1, 256, 0, Qwen2Config, max_position_embeddings=200), folder)
    return folder


def test_keys_with_outliers_lose_little_in_an_fp8_cache(octavo, device, tmp_path):
    """Qwen2.5's keys have biases of some hundreds, in the columns that turn slowest."""
    config = llama(128, 2, 1, 256, 0, Qwen2Config, rope_parameters={"rope_type": "default", "rope_theta": 1e6})
    save_random_model(config, tmp_path)

    def error():
        flags = ["--model", tmp_path, "--prompt", PROMPT * 20, "--prompt-logprobs", "--precision", "fp32"]
        exact, narrow = (
            torch.tensor(
                octavo.json("generate", *flags, "--max-tokens", 1, "--device", device, *cache)["prompt_logprobs"]
            )
            for cache in ([], ["--cache-precision", "fp8"])
        )
        return (exact - narrow).norm().item()

    usual = error()
    biases = {name: bias for name, bias in read_tensors(tmp_path).items() if name.endswith("k_proj.bias")}
    for bias in biases.values():
        bias[[30, 31, 62, 63]] = torch.tensor([300.0, -500.0, 120.0, 640.0])
    edit_tensors(tmp_path / "model.safetensors", biases)
    assert 0 < error() < 2 * usual


def test_a_model_that_gives_nan_is_an_error(octavo, device, tmp_path):
    save_random_model(llama(128, 2, 1, 256, 0), tmp_path)
    edit_tensors(
        tmp_path / "model.safetensors", {"model.layers.0.input_layernorm.weight": torch.full([128], torch.nan)}
    )
    assert "not finite" in octavo.refuses("generate", "--model", tmp_path, "--device", device, "--json", status=1)


def chat(octavo, model, lines, *flags):
    done = octavo("generate", "--model", model, "--chat", "--json", "--max-tokens", 8, *flags, input=lines)
    decoder, turns, rest = json.JSONDecoder(), [], done.stdout
    while rest := rest.lstrip():
        turn, end = decoder.raw_decode(rest)
        turns.append(turn)
        rest = rest[end:]
    return turns, done.stderr


def test_a_chat_remembers_its_turns_until_it_is_cleared(octavo, model):
    (first, second, third), _ = chat(octavo, model, "\ufeffHello\r\n\nAnd then?\n/clear\nHello", "--system", "Be brief")
    assert (
        first
        == third
        == octavo.json(
            "generate", "--model", model, "--chat", "--max-tokens", 8, "--system", "Be brief", "--prompt", "Hello"
        )
    )
    assert second["prompt_ids"][: len(first["prompt_ids"])] == first["prompt_ids"]
    assert len(second["prompt_ids"]) == len(first["prompt_ids"]) + len(first["text"].encode()) + len("|And then?|")


def test_a_long_chat_forgets_its_earliest_turns_and_says_so(octavo, model):
    turns, messages = chat(octavo, model, ("x" * 50 + "\n") * 6)
    assert len(turns) == 6
    assert max(len(turn["prompt_ids"]) for turn in turns) <= 200 - 8
    assert "earliest turns" in messages
    assert "shorten it" in octavo.refuses("generate", "--model", model, "--chat", input="x" * 300)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--beams", 2, "--temperature", 1], "beam search takes no temperature"),
        (["--cache-tokens", 16, "--context", 64], "raise --cache-tokens"),
        (["--max-sequences", 32, "--step-tokens", 16], "raise --step-tokens"),
        (["--beams", 4, "--cache-tokens", 48, "--max-tokens", 10], "no room for 4 beams"),
        (["--cache-tokens", 2**30], "does not fit in memory"),
    ],
)
def test_settings_that_cannot_work_are_refused(octavo, model, flags, words):
    assert words in octavo.refuses("generate", "--model", model, "--prompt", PROMPT, *flags)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "standard input is not read"),
        (["--prompt", PROMPT, "--draft-tokens", 2], "--draft-tokens does nothing without --draft"),
        (["--prompt", PROMPT, "--beams", 2, "--top-k", 1], "--top-k does nothing"),
    ],
)
def test_what_would_do_nothing_is_pointed_out(octavo, model, flags, words):
    assert words in octavo("generate", "--model", model, "--max-tokens", 1, *flags, input=PROMPT).stderr


def test_a_benchmark_past_the_context_names_its_own_flags(octavo):
    for flags in (["--shape", "minigpt", "--input", 9000], ["--shape", "tiny", "--context", 10]):
        assert "lower --input or --output" in octavo.refuses("bench", "infer", *flags)


def test_the_benchmark_counts_what_it_ran(octavo, device):
    flags = ["--shape", "tiny", "--input", 20, "--output", 12, "--device", device]
    result = octavo.json("bench", "infer", *flags, "--requests", 10, "--concurrency", 5, "--profile")
    assert result["output_tokens_per_second"] * result["timed_seconds"] == pytest.approx(10 * 12)
    assert 24 <= result["steps"] <= 26
    assert min(result["ms_per_token"], result["first_token_ms"]) > 0
    assert {"sampling", "attention of prompts"} <= {kind["kind"] for kind in result["profile"]}
    beams = octavo.json("bench", "infer", *flags, "--requests", 3, "--beams", 4)
    assert beams["requests_per_second"] * beams["timed_seconds"] == pytest.approx(3)
    assert beams["ms_per_token"] is None


def test_a_sweep_draws_a_curve_for_each_precision(octavo, fp8_device, tmp_path):
    flags = ["--shape", "tiny", "--input", 8, "--output", 8, "--max-sequences", 6, "--device", fp8_device]
    result = octavo.json("bench", "infer", *flags, "--sweep", "--bounds", 60000, "--chart", tmp_path / "chart.svg")
    assert [curve["precision"] for curve in result["curves"]] == ["FP8", "BF16"]
    for curve in result["curves"]:
        best = max(point["output_tokens_per_second"] for point in curve["points"])
        assert curve["bounds"] == [{"ms": 60000, "output_tokens_per_second": best}]
    circles = ET.parse(tmp_path / "chart.svg").findall("{*}circle")
    assert len(circles) == sum(len(curve["points"]) for curve in result["curves"])
