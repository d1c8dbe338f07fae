"""An infinity never turns finite in a layer, so GradScaler sees every overflow."""

import math

import pytest
import torch
from torch import nn

import octavo.pytorch as te
from octavo.common.recipe import DelayedScaling, Format
from plain_layers import RECIPES

ALL_RECIPES = RECIPES | {"e4m3": DelayedScaling(fp8_format=Format.E4M3)}
# Wide enough for Hopper's fused kernels.
LAYERS = {
    "linear": lambda **place: te.Linear(128, 128, bias=False, **place),
    "norm and linear": lambda **place: te.LayerNormLinear(128, 128, bias=False, **place),
    "gelu": lambda **place: te.LayerNormMLP(128, 128, bias=False, **place),
    "swiglu": lambda **place: te.LayerNormMLP(128, 128, bias=False, activation="swiglu", **place),
    "relu": lambda **place: te.LayerNormMLP(128, 128, bias=False, activation="relu", **place),
    "attention": lambda **place: te.MultiheadAttention(128, 2, attention_dropout=0, bias=False, **place),
}


def is_finite(tensor):
    return bool(tensor.isfinite().all())


@pytest.mark.parametrize("earlier_steps", [0, 2])
@pytest.mark.parametrize("recipe", ALL_RECIPES)
@pytest.mark.parametrize("kind", LAYERS)
def test_an_infinity_reaches_the_results_and_leaves_no_trace(fp8_device, kind, recipe, earlier_steps):
    torch.manual_seed(0)
    layer = LAYERS[kind](device=fp8_device, params_dtype=torch.bfloat16)
    x, grad = torch.randn(2, 80, 2, 128).to(fp8_device, torch.bfloat16)

    def step(**options):
        layer.zero_grad()
        with te.autocast(recipe=ALL_RECIPES[recipe]):
            y = layer(given := x.clone().requires_grad_(), **options)
        if y.requires_grad:
            y.backward(grad)
        return y, given.grad, *(weight.grad for weight in layer.parameters())

    def step_with_infinity(tensor, value, **options):
        flat = tensor.detach().view(-1)
        usual, flat[5] = flat[5].item(), value
        results = step(**options)
        flat[5] = usual
        return results

    for _ in range(earlier_steps):
        step()
    for value in (math.inf, -math.inf):
        assert not any(map(is_finite, step_with_infinity(grad, value)[1:]))
        for tensor in (x, *layer.parameters()):
            assert not is_finite(step_with_infinity(tensor, value)[0])
            assert not is_finite(step_with_infinity(tensor, value, is_first_microbatch=True)[0])
            with torch.no_grad():
                assert not is_finite(step_with_infinity(tensor, value)[0])
    assert all(map(is_finite, step()))


@pytest.mark.parametrize("recipe", RECIPES)
def test_grad_scaler_finds_its_scale_and_the_model_learns(fp8_device, recipe):
    torch.manual_seed(0)
    model = nn.Sequential(
        te.Linear(16, 32, device=fp8_device), nn.GELU(), te.Linear(32, 16, bias=False, device=fp8_device)
    )
    x = torch.randn(64, 16, device=fp8_device)
    optimizer, scaler = torch.optim.Adam(model.parameters(), 0.02), torch.amp.GradScaler(fp8_device, init_scale=2.0**34)
    overflows, losses = [], []
    for _ in range(60):
        optimizer.zero_grad()
        with torch.autocast(fp8_device, torch.float16), te.autocast(recipe=RECIPES[recipe]):
            y = model(x)
        y.register_hook(lambda grad: overflows.append(not is_finite(grad)))
        losses.append(loss := (y.float() - x).square().mean())
        before = scaler.get_scale()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert scaler.get_scale() < before or not overflows[-1]
    assert 5 < sum(overflows) < 20
    assert losses[-1] < 0.2 * losses[0]
