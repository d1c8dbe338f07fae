"""LoRA's steps against PEFT: the loss and every adapter's gradient."""

import pytest
import torch
from peft import LoraConfig, get_peft_model

from steps import (
    FP8,
    PACKED,
    ROWS,
    assert_some_seed_is_exact,
    by_emulation,
    by_transformers,
    each_style,
    errors,
    make_job,
    overall_error,
    run_ours,
)
from styles import random_model

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:Could not find a config")


@pytest.fixture
def adapted(tmp_path):
    """Saves a base and a random adapter. Gives the adapted model, and the job's settings."""

    def make(style, seed=0, rank=8, targets=()):
        model = random_model(style, seed)
        model.save_pretrained(tmp_path / "model")
        config = LoraConfig(r=rank, lora_alpha=12, target_modules=list(targets) or "all-linear")
        wrapped = get_peft_model(model, config)  # which changes `model` in place
        with torch.no_grad():
            for weight in model.parameters():
                if weight.requires_grad:
                    weight.copy_(torch.normal(0, 0.1, weight.shape).bfloat16())
        wrapped.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
        return model, {"lora": {"rank": rank, "alpha": 12, "targets": list(targets)}}

    return make


@pytest.fixture
def ours(driver, tmp_path):
    def run(job, device):
        result = run_ours(driver, tmp_path, job, device)
        result["moments"] = {
            name.removeprefix("base_model.model.").replace(".weight", ".default.weight"): grad
            for name, grad in result["moments"].items()
        }
        return result

    return run


def check_fp32(ours, device, model, settings):
    job = make_job(model, PACKED, **settings)
    loss, grads = by_transformers(model, job["steps"][0])
    result = ours(job, device)
    assert result["losses"][0] == pytest.approx(loss, abs=1e-5)
    assert all(error < 2e-5 for error in errors(result["moments"], grads).values())
    assert result["grad_norms"][0] == pytest.approx(torch.nn.utils.get_total_norm(grads.values()).item(), rel=1e-5)


@each_style
def test_fp32_matches_peft(ours, adapted, device, style):
    check_fp32(ours, device, *adapted(style))


def test_some_parts_of_a_fused_layer_at_an_odd_rank(ours, adapted, device):
    check_fp32(ours, device, *adapted("qwen3", rank=3, targets=["q_proj", "v_proj", "layers.1.mlp.up_proj"]))


@pytest.mark.parametrize("style", ["llama", "qwen3", "gpt2-odd"])
@pytest.mark.parametrize(("weights", "rank"), [("fp32", 8), ("bf16", 3)])
def test_a_bf16_base_is_close_to_fp32(ours, adapted, device, style, weights, rank):
    model, settings = adapted(style, rank=rank)
    job = make_job(model, ROWS, activations="bf16", weights=weights, **settings)
    loss, grads = by_transformers(model, job["steps"][0])
    result = ours(job, device)
    assert result["losses"][0] == pytest.approx(loss, abs=5e-3)
    assert all(error < 0.04 for error in errors(result["moments"], grads).values())


@pytest.mark.parametrize("style", ["llama-odd-tied", "gpt2-tied"])
@pytest.mark.parametrize("recipe", ["delayed", "current", "block"])
def test_an_fp8_base_matches_the_emulation(ours, adapted, fp8_device, style, recipe):
    def attempt(seed):
        model, settings = adapted(style, seed)
        job = make_job(model, PACKED, steps=2, seed=seed, recipe=recipe, **FP8, **settings)
        emulated = by_emulation(model, job, fp8_device)
        return ours(job, fp8_device), emulated, by_transformers(model, job["steps"][-1])[1]

    assert_some_seed_is_exact(attempt)


@pytest.mark.parametrize("recipe", ["delayed", "block"])
def test_an_fp8_base_between_bf16_has_the_emulations_noise(ours, adapted, fp8_device, recipe):
    model, settings = adapted("llama-wide", targets=["q_proj", "down_proj"])
    job = make_job(model, ROWS, steps=2, activations="bf16", recipe=recipe, **FP8, **settings)
    exact = by_transformers(model, job["steps"][-1])[1]
    noise = overall_error(by_emulation(model, job, fp8_device)[1], exact)
    assert overall_error(ours(job, fp8_device)["moments"], exact) == pytest.approx(noise, rel=0.25)
