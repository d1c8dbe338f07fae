"""The layers of a trained model that FP8 harms most stay in BF16."""

import json
import os
import tomllib

import pytest
import torch
from transformers import LlamaConfig

from model_tools import edit_tensors, read_tensors, save_random_model

SENSITIVE = "model.layers.1.self_attn.o_proj"
PROMPT = "The miller counted seven lanterns by the weir, and her cousin painted forty kettles in the rain. " * 2


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Just large enough to be measured. One layer's attention writes most of the residual stream."""
    folder = tmp_path_factory.mktemp("model")
    sizes = {"hidden_size": 1024, "intermediate_size": 2304, "num_hidden_layers": 3, "num_attention_heads": 8}
    save_random_model(LlamaConfig(**sizes, max_position_embeddings=256), folder)
    tensors = read_tensors(folder)
    factors = {f"{SENSITIVE}.weight": 300, "lm_head.weight": 10}
    edit_tensors(folder / "model.safetensors", {name: tensors[name] * factor for name, factor in factors.items()})
    return folder


@pytest.fixture
def score(octavo, model, fp8_device, tmp_path):
    def run(*flags, cache=tmp_path):
        command = ["generate", "--model", model, "--prompt", PROMPT, "--prompt-logprobs", "--max-tokens", 1, "--json"]
        done = octavo(*command, "--device", fp8_device, *flags, env=os.environ | {"OCTAVO_CACHE": str(cache)})
        return torch.tensor(json.loads(done.stdout)["prompt_logprobs"]), done.stderr

    return run


def test_serving_stays_nearer_to_bf16_than_with_every_layer_in_fp8(score):
    exact, _ = score("--precision", "bf16")
    spared, said = score("--precision", "fp8")
    whole, silent = score("--all-fp8")
    assert "Keeping" in said
    assert "Keeping" not in silent
    assert (spared - exact).norm() < (whole - exact).norm() / 2


def test_layers_that_the_user_names_are_the_only_ones(score, tmp_path):
    _, said = score("--bf16-layers", "0.mlp")
    assert "in BF16: 0.mlp)" in said
    assert "Keeping" not in said
    assert not (tmp_path / "layer-costs-v1").exists()


def test_a_model_is_measured_once_and_a_bad_cache_changes_nothing(score, tmp_path):
    first, said = score("--precision", "fp8")
    assert "Measuring" in said
    (file,) = (tmp_path / "layer-costs-v1").iterdir()
    written = file.stat().st_mtime_ns
    assert torch.equal(score("--precision", "fp8")[0], first)
    assert file.stat().st_mtime_ns == written

    file.write_text("[1, 2")
    assert torch.equal(score("--precision", "fp8")[0], first)
    assert len(json.loads(file.read_text())) == 3 * 4

    unusable, warned = score("--precision", "fp8", cache=file)
    assert torch.equal(unusable, first)
    assert "measured again" in warned


def test_training_keeps_the_costliest_layer_through_a_resume(octavo, model, corpus, fp8_device, tmp_path):
    flags = ["--model", model, "--data", corpus / "valid.txt", "--steps", 2, "--batch", 1, "--seq", 32]
    octavo("train", *flags, "--device", fp8_device, "--stop-at", 1, "--out", tmp_path)
    assert tomllib.loads((tmp_path / "run.toml").read_text())["bf16-layers"] == [SENSITIVE]
    assert f"in BF16: {SENSITIVE})" in octavo("train", "--out", tmp_path, "--resume").stderr
