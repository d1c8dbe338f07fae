"""Adapters that PEFT saved, as models."""

import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from model_tools import (
    byte_tokenizer,
    edit_json,
    edit_tensors,
    generate,
    largest_error,
    read_json,
    read_tensors,
    save_random_model,
)
from styles import STYLES

FIRST = "base_model.model.model.layers.0.self_attn.q_proj"


def save_adapter(style, folder, **options):
    """Writes `base` and `adapter` in the folder, and returns PEFT's model."""
    save_random_model(STYLES[style], folder / "base")
    base = AutoModelForCausalLM.from_pretrained(folder / "base")
    settings = {"r": 5, "lora_alpha": 3, "target_modules": "all-linear", "init_lora_weights": False} | options
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out="gpt2" in style, **settings))
    model.save_pretrained(folder / "adapter")
    return model.eval()


@pytest.mark.parametrize(
    ("style", "options"),
    [
        ("llama-odd-tied", {}),
        ("qwen3", {"use_rslora": True, "target_modules": ["k_proj", "up_proj"], "layers_to_transform": [1]}),
        ("gpt2-odd", {}),
    ],
)
def test_an_adapter_gives_pefts_log_probabilities(octavo, device, tmp_path, style, options):
    model = save_adapter(style, tmp_path, **options)
    result = generate(octavo, tmp_path / "adapter", "--device", device)
    assert largest_error(result, model) < 2e-4
    with model.disable_adapter():
        assert largest_error(result, model) > 2e-2


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    return folder, save_adapter("llama", folder).merge_and_unload()


@pytest.fixture
def adapter(saved, tmp_path):
    return shutil.copytree(saved[0] / "adapter", tmp_path / "adapter")


def test_export_merges_it_and_prefers_its_own_files(octavo, saved, adapter, tmp_path):
    assert octavo.json("tokenize", "--model", adapter, input="Zoë")["ids"] == byte_tokenizer()("Zoë").input_ids
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = "its own"
    tokenizer.save_pretrained(adapter)
    (adapter / "generation_config.json").write_text('{"max_new_tokens": 7}')
    edit_json(shutil.copy(saved[0] / "base/config.json", adapter / "merged_config.json"), octavo_trained_length=48)
    out = tmp_path / "merged"
    octavo("export", "--model", adapter, "--out", out)
    assert (out / "chat_template.jinja").read_text() == "its own"
    assert read_json(out / "generation_config.json")["max_new_tokens"] == 7
    assert read_json(out / "config.json")["octavo_trained_length"] == 48
    merged = {name: tensor.float() for name, tensor in read_tensors(out).items()}
    torch.testing.assert_close(merged, saved[1].state_dict(), rtol=2**-8, atol=1e-7)


def test_the_base_may_be_an_adapter(octavo, saved, adapter):
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(saved[0] / "adapter"), lora_alpha=-3)
    base = AutoModelForCausalLM.from_pretrained(saved[0] / "base")
    assert largest_error(generate(octavo, adapter), base) < 2e-4  # since the second undoes the first


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"use_dora": True}, ["use_dora", "merge_and_unload"]),
        ({"modules_to_save": ["lm_head"]}, ["modules_to_save"]),
        ({"rank_pattern": {"q_proj": 2}}, ["rank_pattern"]),
        ({"alpha_pattern": {"q_proj": 2}}, ["alpha_pattern"]),
        ({"bias": "all"}, ['"bias"']),
        ({"init_lora_weights": "pissa"}, ["pissa"]),
        ({"peft_type": "IA3"}, ["IA3"]),
        ({"r": 4}, ["lora_A", "[5, 64]", "[4, 64]"]),
        ({"base_model_name_or_path": "./gone"}, ["no model at ./gone", "base_model_name_or_path"]),
        ({"base_model_name_or_path": "."}, ["loop"]),
    ],
)
def test_a_config_that_is_not_implemented_is_refused_by_name(octavo, adapter, changes, words):
    edit_json(adapter / "adapter_config.json", **changes)
    message = octavo.refuses("generate", "--model", adapter, "--prompt", "The", cwd=adapter)
    assert all(word in message for word in ["adapter_config.json", *words]), message


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({f"{FIRST}.lora_B.weight": None}, f"{FIRST}.lora_A.weight has no lora_B"),
        ({"base_model.model.model.embed_tokens.lora_embedding_A": torch.ones(5, 257)}, "lora_embedding_A"),
        ({f"{FIRST.replace('0', '7')}.lora_A.weight": torch.ones(5, 64)}, "layers.7"),
    ],
)
def test_a_tensor_that_has_no_place_is_refused_by_name(octavo, adapter, changes, word):
    edit_tensors(adapter / "adapter_model.safetensors", changes)
    assert word in octavo.refuses("generate", "--model", adapter, "--prompt", "The")
