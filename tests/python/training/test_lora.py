"""LoRA runs as users make them: the adapter, the merged model, and resuming."""

import json
import math
import shutil

import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from model_tools import edit_json, edit_tensors, generate, largest_error, read_json, read_tensors, save_random_model
from objectives import PAIRS
from runs import curve, weights
from styles import STYLES
from tuning import write_rows


@pytest.fixture(scope="module")
def rows(corpus, tmp_path_factory):
    lines = (corpus / "valid.txt").read_text(encoding="utf-8").splitlines()
    examples = [{"prompt": line[:9], "completion": line[9:]} for line in lines]
    return write_rows(tmp_path_factory.mktemp("rows") / "rows.jsonl", examples)


@pytest.fixture
def train(rows, tmp_path):
    """The flags of a run over the model in base/, less its length."""
    sizes = ["--batch", 2, "--seq", 64, "--lr", 0.01]
    return ["train", "--model", tmp_path / "base", "--data", rows, *sizes, "--lora-rank", 4, "--out", tmp_path / "run"]


@pytest.mark.parametrize(
    ("style", "targets"),
    [*((style, []) for style in STYLES), ("llama", ["v_proj", "1.mlp"]), ("gpt2-tied", ["mlp.c_proj"])],
)
def test_the_adapter_loads_in_peft_and_is_the_merged_model(octavo, device, train, tmp_path, style, targets):
    base = save_random_model(STYLES[style], tmp_path / "base")
    flags = ["--lora-targets", *targets] if targets else []
    result = octavo.json(*train, *flags, "--steps", 6, "--device", device)
    run = tmp_path / "run"
    assert result["adapter"] == str(run / "adapter")
    text = generate(octavo, run, "--device", device)
    assert largest_error(text, base) > 0.02
    adapted = PeftModel.from_pretrained(base, run / "adapter").eval()
    assert sum("lora_" in name for name, _ in adapted.named_parameters()) == len(read_tensors(run / "adapter"))
    assert largest_error(text, adapted) < 1e-4
    assert largest_error(text, AutoModelForCausalLM.from_pretrained(run / "model")) < 1e-4
    assert generate(octavo, run / "checkpoints/step-6", "--device", device) == text


def test_the_merge_starts_from_the_unquantized_weights(octavo, train, tmp_path):
    save_random_model(STYLES["llama"], tmp_path / "base").bfloat16().save_pretrained(tmp_path / "base")
    edit_json(tmp_path / "base/generation_config.json", do_sample=True, temperature=0.6)
    octavo(*train, "--steps", 3, "--precision", "fp8", "--lora-targets", "q_proj", "--lora-alpha", 6)
    base, adapter, merged = (read_tensors(tmp_path / name) for name in ("base", "run/adapter", "run/model"))
    for name, weight in base.items():
        a, b = (adapter.get("base_model.model." + name.replace("weight", f"lora_{side}.weight")) for side in "AB")
        assert (a is not None) == ("q_proj" in name)
        expected = weight if a is None else (weight.float() + 1.5 * b @ a).bfloat16()
        assert merged[name].dtype == torch.bfloat16
        assert (merged[name] != expected).float().mean() <= (0 if a is None else 0.002)  # ties may round either way
    assert read_json(tmp_path / "run/model/generation_config.json")["temperature"] == 0.6
    assert isinstance(AutoPeftModelForCausalLM.from_pretrained(tmp_path / "run/adapter"), PeftModel)


@pytest.mark.parametrize(
    "flags", [["--precision", "bf16"], *(["--recipe", r] for r in ("delayed", "current", "block"))]
)
def test_it_starts_as_its_base_and_learns(octavo, fp8_device, train, rows, tmp_path, flags):
    save_random_model(STYLES["qwen3"], tmp_path / "base")
    before = octavo.json("eval", "--model", tmp_path / "base", "--data", rows, "--precision", "fp32")["loss"]
    common = [*train, *flags, "--valid", rows, "--device", fp8_device]
    unmoved = octavo.json(*common, "--steps", 1, "--warmup", 10**9)
    assert unmoved["valid_loss"] == pytest.approx(before, abs=0.01)
    shutil.rmtree(tmp_path / "run")
    after = octavo.json(*common, "--steps", 40)["valid_loss"]
    assert after < before - 0.5
    merged = octavo.json("eval", "--model", tmp_path / "run", "--data", rows, "--precision", "fp32")["loss"]
    assert merged == pytest.approx(after, abs=0.03)


def test_a_resumed_run_is_the_whole_run_even_over_a_moved_base(octavo, device, train, tmp_path):
    save_random_model(STYLES["llama"], tmp_path / "base")
    run = tmp_path / "run"
    octavo(*train, "--steps", 6, "--save-every", 3, "--deterministic", "--device", device)
    whole = curve(run), weights(run)
    for folder in ("model", "adapter", "checkpoints/step-6"):
        shutil.rmtree(run / folder)
    moved = (tmp_path / "base").rename(tmp_path / "moved")
    assert "has gone; name its new place with --model" in octavo.refuses("train", "--out", run, "--resume")
    octavo("train", "--out", run, "--resume", "--model", moved)
    assert (curve(run), weights(run)) == whole
    assert read_json(run / "adapter/adapter_config.json")["base_model_name_or_path"] == str(moved.resolve())


def test_a_resume_refuses_other_settings_and_another_base(octavo, train, tmp_path):
    save_random_model(STYLES["llama"], tmp_path / "base")
    octavo(*train, "--steps", 1)
    resume = ["train", "--out", tmp_path / "run", "--resume", "--steps", 2]
    assert "trained with --lora-rank 4 --lora-alpha 8, not --lora-rank 8" in octavo.refuses(*resume, "--lora-rank", 8)
    edit_tensors(tmp_path / "base/model.safetensors", {"model.norm.weight": torch.ones(64)})
    assert "trained over other weights" in octavo.refuses(*resume)


def test_an_adapter_is_refused_over_other_weights_until_its_record_goes(octavo, train, tmp_path):
    save_random_model(STYLES["llama"], tmp_path / "base")
    octavo(*train, "--steps", 1)
    edit_tensors(tmp_path / "base/model.safetensors", {"model.norm.weight": torch.ones(64)})
    command = ["generate", "--model", tmp_path / "run/adapter", "--prompt", "a", "--max-tokens", 1]
    assert "delete its base_weights.json" in octavo.refuses(*command)
    (tmp_path / "run/adapter/base_weights.json").unlink()
    assert octavo.json(*command)["prompt_ids"]


def test_an_adapter_over_an_adapter_is_warned_of(octavo, train, tmp_path):
    save_random_model(STYLES["llama"], tmp_path / "base")
    assert "PEFT" not in octavo(*train, "--steps", 1).stderr
    again = ["train", "--model", tmp_path / "run/adapter", *train[3:-3], 2, "--dry-run"]
    assert "start from a merged model" in octavo(*again).stderr


@pytest.mark.parametrize(
    ("style", "options"),
    [
        ("llama", {"target_modules": "all-linear"}),
        ("llama", {"target_modules": ["v_proj", "up_proj"], "layers_to_transform": [1], "use_rslora": True}),
        ("gpt2-tied", {"target_modules": ["c_attn", "mlp.c_proj"], "fan_in_fan_out": True}),
    ],
)
def test_an_adapter_goes_on_from_where_peft_left_it(octavo, device, rows, tmp_path, style, options):
    save_random_model(STYLES[style], tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    get_peft_model(base, LoraConfig(r=4, lora_alpha=3, init_lora_weights=False, **options)).save_pretrained(
        tmp_path / "first"
    )
    data = ["--data", rows, "--precision", "fp32", "--device", device]
    flags = [
        "train",
        "--model",
        tmp_path / "first",
        *data,
        "--valid",
        rows,
        "--steps",
        4,
        "--lr",
        1e-3,
        "--deterministic",
    ]
    result = octavo.json(*flags, "--out", tmp_path / "second")
    assert result["initial_valid_loss"] == pytest.approx(
        octavo.json("eval", "--model", tmp_path / "first", *data)["loss"], abs=1e-4
    )
    assert result["valid_loss"] < result["initial_valid_loss"]
    before, after = read_tensors(tmp_path / "first"), read_tensors(tmp_path / "second/adapter")
    torch.testing.assert_close(after, before, atol=0.01, rtol=0)

    octavo(*flags, "--out", tmp_path / "stopped", "--stop-at", 2)
    shutil.rmtree(tmp_path / "first")
    octavo("train", "--resume", "--out", tmp_path / "stopped")
    assert weights(tmp_path / "stopped") == weights(tmp_path / "second")
    adapted = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "second/adapter").eval()
    assert largest_error(generate(octavo, tmp_path / "second"), adapted) < 1e-3


def test_dpo_on_an_adapter_takes_that_adapter_for_its_reference(octavo, train, tmp_path):
    save_random_model(STYLES["llama"], tmp_path / "base")
    octavo(*train, "--steps", 8)
    pairs = write_rows(tmp_path / "pairs.jsonl", PAIRS)
    flags = ["train", "--model", tmp_path / "run/adapter", "--objective", "dpo", "--data", pairs, "--precision", "fp32"]
    octavo(*flags, "--steps", 3, "--stop-at", 1, "--out", tmp_path / "dpo")
    assert curve(tmp_path / "dpo")[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
    octavo(*train, "--steps", 9, "--resume")
    assert "reference adapter" in octavo.refuses("train", "--resume", "--out", tmp_path / "dpo")
    octavo("train", "--resume", "--out", tmp_path / "dpo", "--model", tmp_path / "run/replaced/1-adapter")


def test_it_has_its_own_defaults_and_a_smaller_plan(octavo, rows, tmp_path):
    save_random_model(STYLES["llama"], tmp_path / "base")
    dry = ["train", "--model", tmp_path / "base", "--data", rows, "--dry-run"]
    whole, lora = octavo.json(*dry), octavo.json(*dry, "--lora-rank", 2)
    assert (whole["lr"], lora["lr"]) == (1e-4, 2e-4)
    assert lora["planned_gib"] < whole["planned_gib"]


def test_bad_settings_are_refused_before_anything_is_written(octavo, train, rows, tmp_path):
    save_random_model(STYLES["llama"], tmp_path / "base")
    assert "such as model.layers.0.self_attn.q_proj" in octavo.refuses(*train, "--lora-targets", "c_attn")
    assert "--bf16-layers '7' names no linear layer" in octavo.refuses(*train, "--bf16-layers", 7)
    fresh = ["train", "--model", "tiny", "--data", rows, "--out", tmp_path / "run"]
    assert "LoRA adapts trained weights" in octavo.refuses(*fresh, "--lora-rank", 4)
    assert "need --lora-rank" in octavo.refuses(*fresh, "--lora-alpha", 4)
    assert not (tmp_path / "run").exists()


def test_a_translator_keeps_its_prompt_in_the_adapter_and_the_merged_model(octavo, tmp_path):
    save_random_model(STYLES["llama"], tmp_path / "base")
    pairs = write_rows(tmp_path / "pairs.jsonl", [{"translation": {"en": "one", "de": "eins"}}] * 4)
    octavo("train", "--model", tmp_path / "base", "--data", pairs, "--lora-rank", 2, "--out", tmp_path / "run")
    for file in ("model/config.json", "adapter/merged_config.json"):
        assert json.loads((tmp_path / "run" / file).read_text())["octavo_translation"]["pairs"] == [["en", "de"]]
