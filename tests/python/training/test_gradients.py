"""The trainer's own steps against PyTorch: the loss and every gradient."""

import copy
from collections import Counter

import pytest
import torch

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


@pytest.fixture
def ours(driver, tmp_path):
    def run(model, job, device):
        model.save_pretrained(tmp_path / "model")
        return run_ours(driver, tmp_path, job, device)

    return run


def check_fp8(ours, device, make_model, settings, in_bf16=()):
    def attempt(seed):
        model = make_model(seed)
        job = make_job(model, PACKED, seed=seed, **(FP8 | settings))
        emulated = by_emulation(model, job, device, in_bf16)
        return ours(model, job, device), emulated, by_transformers(model, job["steps"][-1])[1]

    assert_some_seed_is_exact(attempt)


def usual_errors(model, job, exact, draws=12):
    """The emulation's for each tensor. A small tensor's varies threefold with a nudge of BF16's size, so this is the
    root mean square over several nudges."""
    squares = Counter()
    for draw in range(draws):
        nudged, generator = copy.deepcopy(model), torch.Generator().manual_seed(draw)
        table = nudged.get_input_embeddings().weight.data
        table *= 1 + 2**-9 * torch.randn(table.shape, generator=generator)
        squares.update({name: error**2 for name, error in errors(by_emulation(nudged, job, "cpu")[1], exact).items()})
    return {name: (total / draws) ** 0.5 for name, total in squares.items()}


def check_noise(ours, device, model, job):
    loss, exact = by_transformers(model, job["steps"][-1])
    emulated = by_emulation(model, job, device)[1]
    result = ours(model, job, device)
    assert result["losses"][-1] == pytest.approx(loss, abs=0.05)
    assert overall_error(result["moments"], exact) == pytest.approx(overall_error(emulated, exact), rel=0.25)
    allowed = usual_errors(model, job, exact)
    ratios = {name: error / allowed[name] for name, error in errors(result["moments"], exact).items()}
    assert {name: (ratio, allowed[name]) for name, ratio in ratios.items() if not ratio < 2} == {}


@each_style
@pytest.mark.parametrize("layout", [ROWS, PACKED], ids=["rows", "packed"])
def test_fp32_matches_transformers(ours, device, style, layout):
    model = random_model(style)
    job = make_job(model, layout)
    loss, grads = by_transformers(model, job["steps"][0])
    result = ours(model, job, device)
    assert result["losses"][0] == pytest.approx(loss, abs=1e-5)
    assert all(error < 2e-5 for error in errors(result["moments"], grads).values())
    assert result["grad_norms"][0] == pytest.approx(torch.nn.utils.get_total_norm(grads.values()).item(), rel=1e-5)


def test_fp32_head_in_several_chunks(ours, device):
    model = random_model("llama-odd-tied")
    shape = {"tokens": 6000, "longest": 100, "documents": 60, "equal_rows": True}
    job = make_job(model, (shape, [[100] * 60, [100] * 3]))
    assert sum(weight != 0 for weight in job["steps"][0][0]["weights"]) > 4096
    loss, grads = by_transformers(model, job["steps"][0])
    result = ours(model, job, device)
    assert result["losses"][0] == pytest.approx(loss, abs=1e-5)
    assert all(error < 2e-5 for error in errors(result["moments"], grads).values())


@each_style
@pytest.mark.parametrize(("weights", "layout"), [("fp32", ROWS), ("bf16", ROWS), ("bf16", PACKED)])
def test_bf16_is_as_close_to_fp32_as_pytorchs_bf16(ours, device, style, weights, layout):
    model = random_model(style)
    job = make_job(model, layout, activations="bf16", weights=weights)
    loss, grads = by_transformers(model, job["steps"][0])
    result = ours(model, job, device)
    model.bfloat16()
    model.lm_head.register_forward_hook(lambda _module, _inputs, logits: logits.float())
    theirs = {name: grad.float() for name, grad in by_transformers(model, job["steps"][0])[1].items()}
    assert result["losses"][0] == pytest.approx(loss, abs=5e-3)
    assert overall_error(result["moments"], grads) < 1.25 * overall_error(theirs, grads)
    assert all(error < 0.04 for error in errors(result["moments"], grads).values())


@each_style
def test_the_emulation_without_fp8_is_transformers(style):
    model = random_model(style)
    job = make_job(model, PACKED)
    loss, grads = by_transformers(model, job["steps"][0])
    emulated_loss, emulated = by_emulation(model, job, "cpu")
    assert emulated_loss == pytest.approx(loss, abs=1e-5)
    assert all(error < 2e-5 for error in errors(emulated, grads).values())


@each_style
@pytest.mark.parametrize(
    "settings",
    [
        {"steps": 1},
        {"steps": 4},
        {"steps": 2, "fp8_head": False, "hybrid": False, "margin": 2},
        {"steps": 2, "recipe": "current"},
        {"recipe": "block"},
    ],
    ids=["calibrated", "delayed", "other-settings", "current", "block"],
)
def test_fp8_matches_the_emulation(ours, fp8_device, style, settings):
    check_fp8(ours, fp8_device, lambda seed: random_model(style, seed), settings)


@pytest.mark.parametrize("style", ["gemma2", "gemma3", "olmo2"])
@pytest.mark.parametrize("recipe", ["delayed", "block"])
def test_fp8_with_norms_after_the_sublayers_matches_the_emulation(ours, fp8_device, style, recipe):
    check_fp8(ours, fp8_device, lambda seed: random_model(style, seed), {"steps": 2, "recipe": recipe})


@pytest.mark.parametrize(
    ("style", "recipe"), [("llama", "delayed"), ("llama-odd-tied", "current"), ("gemma3", "delayed")]
)
def test_swiglu_inputs_kept_in_fp8_match_the_emulation(ours, fp8_device, style, recipe):
    settings = {"steps": 2, "recipe": recipe, "fp8_swiglu_inputs": True}
    check_fp8(ours, fp8_device, lambda seed: random_model(style, seed), settings)


@pytest.mark.parametrize(
    ("style", "recipe"), [("llama-tiled", "delayed"), ("llama-tiled", "current"), ("gemma3-tiled", "delayed")]
)
def test_the_fastest_kernels_have_the_emulations_noise(ours, fp8_device, style, recipe):
    model = random_model(style)
    rows = {"tokens": 256, "longest": 128, "documents": 2, "equal_rows": True}, [[128, 128]] * 2
    fastest = {"activations": "bf16", "weights": "bf16", "fp8_swiglu_inputs": True, "fast_accumulation": True}
    check_noise(ours, fp8_device, model, make_job(model, rows, steps=2, recipe=recipe, **fastest, **FP8))


@pytest.mark.parametrize("style", ["llama-wide", "llama"])
def test_each_part_of_a_fused_weight_has_its_own_blocks(ours, fp8_device, style):
    def make_model(seed):
        model = random_model(style, seed)
        attention = model.model.layers[0].self_attn
        with torch.no_grad():  # under the queries' scale, these values would all be flushed to zero
            attention.v_proj.weight *= 2.0**-20
            attention.o_proj.weight *= 2.0**20
        return model

    check_fp8(ours, fp8_device, make_model, {"recipe": "block"})


@pytest.mark.parametrize(
    ("recipe", "kept", "linears"),
    [
        ("delayed", {"first": 1}, [(0, 0), (0, 1), (0, 2), (0, 3)]),
        ("block", {"last": 1}, [(1, 0), (1, 1), (1, 2), (1, 3)]),
        ("current", {"names": ["down_proj", "1.self_attn.k_proj"]}, [(0, 3), (1, 3), (1, 0)]),
    ],
)
def test_layers_can_stay_out_of_fp8(ours, fp8_device, recipe, kept, linears):
    settings = {"recipe": recipe, "in_bf16": kept}
    check_fp8(ours, fp8_device, lambda seed: random_model("llama", seed), settings, linears)


@each_style
@pytest.mark.parametrize("recipe", ["delayed", "block"])
def test_fp8_between_bf16_has_the_emulations_noise(ours, fp8_device, style, recipe):
    model = random_model(style)
    job = make_job(model, ROWS, steps=2, activations="bf16", weights="bf16", recipe=recipe, **FP8)
    check_noise(ours, fp8_device, model, job)


@pytest.mark.parametrize("style", ["llama", "gpt2-odd"])
def test_adamw_with_clipping_matches_pytorch(ours, device, style):
    model = random_model(style)
    # The keys' bias has no gradient but rounding noise, which the usual epsilon would scale up into whole steps.
    job = make_job(model, ROWS, steps=6, rate=1e-3, beta1=0.9, epsilon=1e-5, clip=0.5)
    result = ours(model, job, device)
    start = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    groups = [
        {"params": [w for w in model.parameters() if w.dim() == n], "weight_decay": 0.1 * (n - 1)} for n in (1, 2)
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.95), eps=1e-5)
    for step, batches in enumerate(job["steps"]):
        assert result["losses"][step] == pytest.approx(by_transformers(model, batches)[0], abs=2e-5)
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5) > 0.5
        optimizer.step()
    moved = {name: weight.detach() - start[name] for name, weight in model.named_parameters()}
    assert overall_error({name: result["weights"][name] - start[name] for name in start}, moved) < 1e-4
