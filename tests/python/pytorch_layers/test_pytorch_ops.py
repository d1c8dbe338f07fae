"""The single operations, graphed callables, and the loss."""

import copy

import pytest
import torch
import torch.nn.functional as F

import octavo.pytorch as te
from octavo.pytorch import _kernels, ops
from plain_layers import ACTIVATIONS, GATES, RECIPES, Plain, assert_close, outcome, randomized

KINDS = {name.lower(): getattr(ops, name) for name in ops.__all__ if name.lower() in (*ACTIVATIONS, *GATES)}

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.mark.parametrize(
    ("activation", "name"),
    [*((one, None) for one in KINDS), *(("swiglu", one) for one in RECIPES), ("relu", "delayed")],
)
def test_a_sequential_mlp(fp8_device, activation, name, monkeypatch):
    wide, place = 48 if activation in GATES else 24, {"device": fp8_device}
    up = ops.BasicLinear(32, wide, **place), ops.Bias(wide, **place)
    model = randomized(
        ops.Sequential(ops.LayerNorm(32, **place), *up, KINDS[activation](), ops.Linear(24, 32, **place))
    )
    plain = Plain(model, {"activation": activation}, name, fp8_device)
    own, names = (
        plain.parameters,
        [f"{part}_{kind}" for part in ("layer_norm", "fc1", "fc2") for kind in ("weight", "bias")],
    )
    plain.parameters = dict(zip(names, own.values(), strict=True))
    calls, forward = [], _kernels._Plan.forward
    monkeypatch.setattr(_kernels._Plan, "forward", lambda *args: calls.append(1) or forward(*args))
    x = torch.randn(3, 5, 32)
    run = te.autocast(name is not None, recipe=RECIPES.get(name))(model)
    ours = outcome(run, dict(model.named_parameters()), [x.to(fp8_device)])
    assert_close(ours, outcome(lambda x: plain.mlp(x)[0], own, [x]), 1e-3 if name else 2e-5)
    assert len(calls) == (1 if activation in ("gelu", "swiglu") else 2)


def test_branches_as_in_a_fused_lora_layer():
    weight, a, b = (torch.nn.Parameter(torch.randn(shape)) for shape in ((8, 16), (4, 16), (8, 4)))
    linears = [ops.Linear(*reversed(one.shape), bias=False, device="meta") for one in (weight, a, b)]
    for linear, one in zip(linears, (weight, a, b), strict=True):
        linear.weight, linear.bias = one, None
    main = ops.Sequential(ops.RMSNorm(16, device="cpu"), ops.Quantize(), ops.MakeExtraOutput(in_place=True), linears[0])
    lora = ops.Sequential(ops.Dropout(0.5), *linears[1:], ops.ConstantScale(3), ops.AddExtraInput(in_place=True)).eval()
    lora.extend([ops.L2Normalization(eps=0), ops.Reshape((-1,)), ops.Identity()])

    def ours(x):
        y, normalized = main(x)
        return lora(normalized, y)

    def plain(x):
        return F.normalize(F.rms_norm(x, (16,), eps=1e-5) @ (weight + 3 * b @ a).T).flatten()

    x, parameters = torch.randn(5, 16), {"weight": weight, "a": a, "b": b}
    assert_close(outcome(ours, parameters, [x]), outcome(plain, parameters, [x]))
    with pytest.raises(ValueError, match="1 extra inputs"):
        lora(x)


def test_operations_on_the_meta_device_start_in_their_first_call():
    model = ops.Sequential(
        ops.LayerNorm(8, device="meta"), ops.Linear(8, 4, device="meta"), ops.ReLU(), ops.Bias(4, device="meta")
    )
    x = torch.randn(3, 8, device=te.Linear(1, 1).weight.device)
    assert torch.allclose(model(x), F.relu(F.layer_norm(x, (8,)) @ model[1].weight.T), atol=1e-5)
    assert 0 < model[1].weight.abs().max() <= 8**-0.5


@pytest.mark.parametrize("name", [None, *RECIPES])
def test_graphed_modules_train_as_eager_ones_do(fp8_device, name):
    eager = [
        te.LayerNormMLP(32, 64, device=fp8_device),
        te.TransformerLayer(32, 64, 2, hidden_dropout=0, attention_dropout=0, device=fp8_device),
    ]
    options = {"enabled": name is not None, "recipe": RECIPES.get(name)}
    angles = {"rotary_pos_emb": te.RotaryPositionEmbedding(16)(6).to(fp8_device)}
    samples = [(100 * torch.randn(6, 2, 32, device=fp8_device, requires_grad=True),) for _ in eager]
    graphed = te.make_graphed_callables(tuple(copy.deepcopy(eager)), samples, sample_kwargs=({}, angles), **options)
    for _ in range(4):
        x, found = torch.randn(6, 2, 32, device=fp8_device), []
        for first, second in (graphed, eager):
            run = te.autocast(**options)(lambda x, first=first, second=second: second(first(x), **angles))
            found.append(outcome(run, dict(torch.nn.ModuleList([first, second]).named_parameters()), [x]))
        assert_close(*found, 1e-6)
    with pytest.raises(ValueError, match="like its samples"):
        graphed[0](x[1:])
    assert torch.equal(graphed[0].eval()(x[1:]), eager[0].eval()(x[1:]))


def test_graphing_leaves_no_trace_of_its_samples(fp8_device):
    linear = te.Linear(16, 16, fuse_wgrad_accumulation=True, device=fp8_device)
    model = torch.nn.Sequential(linear, torch.nn.BatchNorm1d(16, device=fp8_device), torch.nn.Dropout())
    linear.weight.main_grad, x = torch.zeros_like(linear.weight), torch.randn(8, 16, device=fp8_device)
    te.autocast()(model)(x).square().sum().backward()
    before = copy.deepcopy([*model.state_dict().values(), linear.weight.main_grad, torch.get_rng_state()])
    assert te.make_graphed_callables(model, (50 * x,), allow_unused_input=True, fp8_enabled=True) is model
    assert all(map(torch.equal, before, [*model.state_dict().values(), linear.weight.main_grad, torch.get_rng_state()]))


@pytest.mark.parametrize(("smoothing", "reduces"), [(0, False), (0.1, True)])
def test_cross_entropy(device, smoothing, reduces):
    logits, targets = 30 * torch.randn(3, 5, 11, device=device), torch.randint(11, (3, 5), device=device)
    targets[1, 2:] = -100
    options = {"label_smoothing": smoothing, "reduction": "mean" if reduces else "none"}
    ours = outcome(lambda x: te.parallel_cross_entropy(x, targets, smoothing, reduces), {}, [logits])
    assert_close(ours, outcome(lambda x: F.cross_entropy(x.mT, targets, **options), {}, [logits]))
