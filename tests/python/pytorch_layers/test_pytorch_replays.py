"""A call that comes again at the same addresses is replayed as a graph. It must give what its launches give."""

import contextlib

import pytest
import torch

import octavo.pytorch as te
from octavo.common.recipe import DelayedScaling, Float8BlockScaling, Float8CurrentScaling
from octavo.pytorch import _abi, _replays

RECIPES = {"bf16": None, "delayed": DelayedScaling(), "current": Float8CurrentScaling(), "block": Float8BlockScaling()}
NEVER = 10**9


@pytest.fixture
def native_calls(monkeypatch):
    names, call_on = [], _abi.call_on
    monkeypatch.setattr(_abi, "call_on", lambda name, *rest: names.append(name) or call_on(name, *rest))
    return names


def new_layer(device):
    torch.manual_seed(0)
    return te.TransformerLayer(64, 128, 2, hidden_dropout=0, attention_dropout=0, device=device).bfloat16()


def trained(device, recipe, steps):
    """Each step has new values, and a larger amax."""
    layer = new_layer(device)
    optimizer = torch.optim.SGD(layer.parameters(), 1e-3)
    for step in range(steps):
        optimizer.zero_grad()
        with te.autocast(recipe is not None, recipe=recipe):
            loss = layer(torch.randn(16, 2, 64, device=device).bfloat16()).float().square().mean()
        (loss * (1 + step)).backward()
        optimizer.step()
    return [loss.detach(), *layer.parameters(), *(weight.grad for weight in layer.parameters())]


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("calls_before", [0, 2])
@pytest.mark.usefixtures("deterministic")
def test_replays_train_as_launches_do(fp8_device, monkeypatch, native_calls, recipe, calls_before):
    monkeypatch.setattr(_replays, "_CALLS_BEFORE_RECORDING", NEVER)
    expected = trained(fp8_device, recipe, 20)
    assert "replay" not in native_calls
    monkeypatch.setattr(_replays, "_CALLS_BEFORE_RECORDING", calls_before)
    torch.testing.assert_close(trained(fp8_device, recipe, 20), expected, rtol=0, atol=0)
    if fp8_device == "cuda" or calls_before == 0:  # the host's allocator need not repeat itself
        assert native_calls.count("replay") > 20


def test_a_replay_joins_the_current_stream(device, monkeypatch):
    monkeypatch.setattr(_replays, "_CALLS_BEFORE_RECORDING", 0)
    layer = te.Linear(256, 256, bias=False, device=device)
    layer.weight.data = torch.eye(256, device=device)
    side = torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext()
    for stream in (contextlib.nullcontext(), side):
        with stream, torch.no_grad():
            for value in range(1, 9):
                if device == "cuda":
                    torch.cuda._sleep(2_000_000)  # a replay on another stream would come before its input
                assert (layer(torch.full((8, 256), float(value), device=device)) == value).all()


def test_recordings_are_limited_and_go_with_their_layer(device, monkeypatch):
    monkeypatch.setattr(_replays, "_CALLS_BEFORE_RECORDING", 0)
    _replays._unused.clear()
    freed, function = [], _abi.function
    monkeypatch.setattr(_abi, "function", lambda name: freed.append if name == "free_recording" else function(name))
    layer, inputs = te.Linear(16, 16, device=device), torch.randn(200, 4, 16, device=device)
    with torch.no_grad():
        for x in inputs:
            layer(x)
        assert len(freed) >= 200 - _replays._MOST_KEPT
        del layer
        te.Linear(16, 16, device=device)(inputs[0])
    assert len(freed) >= 200
