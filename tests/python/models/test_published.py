"""Real models, fetched from the hub by name."""

import functools
import math
import statistics

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from model_tools import PROMPT, generate, largest_error

SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


@pytest.fixture(scope="module")
def sample(shared_data, tmp_path_factory):
    """A passage from the middle of each of four books."""
    sample = tmp_path_factory.mktemp("sample")
    for book in sorted((shared_data("books-en") / "valid").iterdir())[:4]:
        text = book.read_text(encoding="utf-8")
        (sample / book.name).write_text(text[len(text) // 2 :][:4000], encoding="utf-8")
    return sample


@pytest.fixture(scope="module")
def perplexity_of_gpt2(octavo, hub_model, sample):
    @functools.cache
    def measure(device, *flags):
        model = hub_model("openai-community/gpt2")
        sizes = ["--seq", 512, "--batch", 2]
        return octavo.json("eval", "--model", model, "--data", sample, *sizes, "--device", device, *flags)["perplexity"]

    return measure


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", GRANITE])
def test_log_probabilities_match_transformers(octavo, device, hub_model, name):
    result = generate(octavo, hub_model(name), "--device", device)
    assert result["prompt_ids"] == AutoTokenizer.from_pretrained(name)(PROMPT).input_ids
    assert largest_error(result, AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)) < 2e-3


@pytest.mark.parametrize("recipe", ["delayed", "current", "block"])
@pytest.mark.parametrize(("flags", "most"), [([], 0.01), (["--all-fp8"], 0.03)], ids=["default", "all-fp8"])
def test_fp8_costs_gpt2_the_perplexity_that_the_docs_say(fp8_device, perplexity_of_gpt2, recipe, flags, most):
    bf16 = perplexity_of_gpt2(fp8_device, "--precision", "bf16")
    assert perplexity_of_gpt2(fp8_device, "--recipe", recipe, *flags) == pytest.approx(bf16, rel=most)


@pytest.mark.parametrize(
    ("name", "length", "flags", "most"),
    [(SMOL, 2500, [], 0.01), (SMOL, 2500, ["--all-fp8"], 0.02), (GRANITE, 1000, [], 0.01)],
    ids=["default", "all-fp8", "mixture"],
)
def test_served_in_fp8_a_model_keeps_its_perplexity(octavo, fp8_device, hub_model, sample, name, length, flags, most):
    model = hub_model(name)
    prompt = "\n\n".join(file.read_text(encoding="utf-8")[:length] for file in sorted(sample.iterdir()))

    def perplexity(*flags):
        settings = ["--prompt", prompt, "--prompt-logprobs", "--max-tokens", 1, "--device", fp8_device]
        return math.exp(
            -statistics.mean(octavo.json("generate", "--model", model, *settings, *flags)["prompt_logprobs"])
        )

    assert perplexity("--precision", "fp8", *flags) == pytest.approx(perplexity("--precision", "bf16"), rel=most)
