"""The trainer's own steps against PyTorch: the loss and every gradient."""

import random

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from emulation import Emulation
from styles import STYLES, random_model

ROWS = {"tokens": 26, "longest": 13, "documents": 2, "equal_rows": True}, [[13, 13], [13, 6]]
PACKED = {"tokens": 29, "longest": 15, "documents": 5, "equal_rows": False}, [[9, 1, 15], [4, 11]]
PLAIN = {"activations": "fp32", "weights": "fp32", "fp8_blocks": False, "fp8_head": False}
FP8 = {"fp8_blocks": True, "fp8_head": True}
GRADIENTS_ONLY = {"rate": 0, "beta1": 0, "epsilon": 1e-8, "clip": 0}

each_style = pytest.mark.parametrize("style", STYLES)


def make_job(model, layout, steps=1, seed=0, **settings):
    shape, micro_batches = layout
    rng = random.Random(seed)

    def batch(lengths):
        def draw(values):
            return rng.choices(values, k=sum(lengths))

        ids = range(model.config.vocab_size)
        return {"tokens": draw(ids), "targets": draw(ids), "weights": draw([0.0, 0.5, 1, 1]), "lengths": lengths}

    batches = [[batch(lengths) for lengths in micro_batches] for _ in range(steps)]
    recipe = {"recipe": "delayed", "history": 2, "margin": 0, "hybrid": True}
    return {"shape": shape, "steps": batches} | PLAIN | GRADIENTS_ONLY | recipe | settings


@pytest.fixture
def ours(driver, tmp_path):
    def run(model, job, device):
        model.save_pretrained(tmp_path / "model")
        result = driver("steps", device, job | {"model": str(tmp_path / "model")})
        for name in ("moments", "weights"):
            result[name] = {key: t.float().clone() for key, t in load_file(tmp_path / f"{name}.safetensors").items()}
        return result

    return run


def transformers_loss_sum(model, batch):
    """Each document runs alone."""
    tokens, targets, weights = (torch.tensor(batch[key]) for key in ("tokens", "targets", "weights"))
    logits = torch.cat([model(document[None]).logits[0] for document in tokens.split(batch["lengths"])])
    return F.cross_entropy(logits, targets, reduction="none") @ weights


def total_weight(batches):
    return sum(sum(batch["weights"]) for batch in batches)


def backward(model, batches, loss_sum):
    model.zero_grad()
    losses = [loss_sum(batch) / total_weight(batches) for batch in batches]
    for loss in losses:
        loss.backward()
    return sum(losses).item(), {name: weight.grad.clone() for name, weight in model.named_parameters()}


def by_transformers(model, batches):
    return backward(model, batches, lambda batch: transformers_loss_sum(model, batch))


def by_emulation(model, job, device):
    """The loss and gradients of the last step."""
    emulation = Emulation(model, job, device)
    first = job["steps"][0]
    (emulation.loss_sum(first[0]) / (total_weight(first[:1]) * len(first))).backward()  # calibrates
    for scales in emulation.scales.values():
        for scale in scales:
            scale.amax = 0.0
    for batches in job["steps"]:
        result = backward(model, batches, emulation.loss_sum)
        emulation.update_scales()
    return result


def errors(actual, expected):
    assert actual.keys() == expected.keys()
    return {name: ((actual[name] - expected[name]).norm() / expected[name].norm()).item() for name in expected}


def overall_error(actual, expected):
    difference = torch.cat([(actual[name] - expected[name]).flatten() for name in expected])
    return (difference.norm() / torch.cat([t.flatten() for t in expected.values()]).norm()).item()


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
    ],
    ids=["calibrated", "delayed", "other-settings", "current"],
)
def test_fp8_matches_the_emulation(ours, fp8_device, style, settings):
    # With FP32 between the GEMMs, the two agree to FP32 rounding, unless a value lies so near an FP8 boundary that
    # they round it apart. That one step then spreads. So every seed must be within FP8's noise, and one must be exact.
    for seed in range(16):
        model = random_model(style, seed)
        job = make_job(model, PACKED, seed=seed, **(FP8 | settings))
        loss, grads = by_emulation(model, job, fp8_device)
        noise = overall_error(grads, by_transformers(model, job["steps"][-1])[1])
        result = ours(model, job, fp8_device)
        assert noise > 0.02
        assert overall_error(result["moments"], grads) < 1.5 * noise
        if all(error < 1e-4 for error in errors(result["moments"], grads).values()):
            assert result["losses"][-1] == pytest.approx(loss, abs=1e-5)
            return
    pytest.fail(f"no seed agreed exactly: {errors(result['moments'], grads)}")


@each_style
def test_fp8_between_bf16_has_the_emulations_noise(ours, fp8_device, style):
    model = random_model(style)
    job = make_job(model, ROWS, steps=2, activations="bf16", weights="bf16", **FP8)
    loss, exact = by_transformers(model, job["steps"][-1])
    emulated = by_emulation(model, job, fp8_device)[1]
    result = ours(model, job, fp8_device)
    assert result["losses"][-1] == pytest.approx(loss, abs=0.05)
    assert overall_error(result["moments"], exact) == pytest.approx(overall_error(emulated, exact), rel=0.25)
    allowed = errors(emulated, exact)
    assert all(error < 2 * allowed[name] for name, error in errors(result["moments"], exact).items())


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
