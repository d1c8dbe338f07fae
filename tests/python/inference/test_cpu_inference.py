"""What `--precision auto` runs where there is no GPU: FP32 arithmetic on the weights as they are stored."""

import os

import pytest
import torch
from transformers import AutoModelForCausalLM

from model_tools import PROMPT, edit_tensors, generate, largest_error, read_tensors, save_random_model
from styles import STYLES, llama

AUTO = ["--precision", "auto", "--device", "cpu"]


def save_as(dtype, config, folder):
    save_random_model(config, folder).to(dtype).save_pretrained(folder)


def reference(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_as(torch.bfloat16, llama(136, 2, 1, 301, 0), folder)
    return folder


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    file = tmp_path_factory.mktemp("text") / "text.txt"
    file.write_text(PROMPT * 3)
    return file


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("style", ["qwen2", "gpt2-tied"])
def test_no_stored_type_loses_anything(octavo, tmp_path, style, dtype):
    save_as(dtype, STYLES[style], tmp_path)
    assert largest_error(generate(octavo, tmp_path, *AUTO), reference(tmp_path)) < 1e-5


def test_one_matrix_in_fp32_is_not_rounded_to_the_type_of_the_rest(octavo, text, tmp_path):
    save_as(torch.bfloat16, llama(128, 2, 1, 256, 0), tmp_path)
    name = "model.embed_tokens.weight"
    edit_tensors(tmp_path / "model.safetensors", {name: read_tensors(tmp_path)[name].float() + 1e-4})
    assert largest_error(generate(octavo, tmp_path, *AUTO), reference(tmp_path)) < 1e-5
    found, exact = (
        octavo.json("eval", "--model", tmp_path, "--data", text, *AUTO, "--precision", precision)["loss"]
        for precision in ("auto", "fp32")
    )
    assert found == pytest.approx(exact, abs=2e-6)


def test_a_split_model_loses_nothing(octavo, text, tmp_path):
    save_as(torch.bfloat16, llama(128, 4, 2, 256, 0), tmp_path)
    found, exact = (
        octavo.json("eval", "--model", tmp_path, "--data", text, *AUTO, *flags)["loss"]
        for flags in (["--gpus", 2, "--tensor-parallel", 2], ["--precision", "fp32"])
    )
    assert found == pytest.approx(exact, abs=2e-6)


def test_bf16_weights_stay_at_two_bytes_each(octavo, model, text):
    flags = ["--model", model, "--data", text, "--dry-run", *AUTO]
    stored, wide = (octavo.json("eval", *flags, "--precision", name)["planned_gib"] for name in ("auto", "fp32"))
    matrices = sum(tensor.numel() for tensor in read_tensors(model).values() if tensor.ndim == 2)
    assert (wide - stored) * 2**30 > 1.5 * matrices


def test_the_number_of_threads_changes_no_bit(octavo, model):
    flags = [*AUTO, "--prompt", PROMPT * 5, "--prompt-logprobs"]
    one, three = (generate(octavo, model, *flags, env=os.environ | {"OMP_NUM_THREADS": count}) for count in "13")
    assert one == three


@pytest.mark.parametrize(
    ("flags", "precision"),
    [([], "fp32"), (["--precision", "fp8"], "fp8"), (["--recipe", "current"], "fp8"), (["--bf16-last", 1], "fp8")],
)
def test_fp8_is_emulated_only_on_request(octavo, model, text, flags, precision):
    assert octavo.json("eval", "--model", model, "--data", text, "--device", "cpu", *flags)["precision"] == precision
