"""A module repeats its last call's plan. Whatever changes in between, it must give what a fresh copy gives."""

import copy
import functools
import gc
import pickle
import weakref

import accelerate
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

import octavo.pytorch as te
from octavo.common.recipe import DelayedScaling, Float8CurrentScaling

CURRENT = Float8CurrentScaling()


def new_layer(device, dropout=0):
    """With dropout, its two branches run one by one."""
    torch.manual_seed(0)
    return te.TransformerLayer(32, 64, 2, hidden_dropout=dropout, attention_dropout=0, device=device).bfloat16()


def outcome(layer, x, recipe=CURRENT, **options):
    layer.zero_grad()
    torch.manual_seed(1)
    with te.autocast(enabled=recipe is not None, recipe=recipe):
        y = layer(x, **options)
    y.float().square().sum().backward()
    return [y.detach(), *(weight.grad for weight in layer.parameters())]


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


def swap_data(layer):
    layer.layernorm_mlp.fc1_weight.data = -layer.layernorm_mlp.fc1_weight.data


CHANGES = {
    "data": swap_data,
    "parameter": lambda layer: layer.layernorm_mlp._parameters.update(
        fc2_weight=nn.Parameter(-layer.layernorm_mlp.fc2_weight.detach())
    ),
    "inner module": lambda layer: layer.self_attention.add_module(
        "proj", te.Linear(32, 32).to(layer.layernorm_mlp.fc1_weight)
    ),
    "inner hook": lambda layer: layer.self_attention.proj.register_forward_hook(lambda *seen: -seen[2]),
    "branch's hook": lambda layer: layer.layernorm_mlp.register_forward_hook(lambda *seen: -seen[2]),
    "branch": lambda layer: layer.add_module("layernorm_mlp", te.LayerNormMLP(32, 16).to(next(layer.parameters()))),
    "dropout": lambda layer: setattr(layer, "hidden_dropout", 0.5),
    "inner attribute": lambda layer: setattr(layer.self_attention.layernorm_qkv, "eps", 0.5),
    "activation": lambda layer: setattr(layer.layernorm_mlp, "activation", "relu"),
    "mask": lambda layer: setattr(layer, "self_attn_mask_type", "no_mask"),
    "frozen": lambda layer: layer.layernorm_mlp.fc1_weight.requires_grad_(False),
    "parametrized": lambda layer: parametrize.register_parametrization(layer.layernorm_mlp, "fc2_weight", Doubled()),
}


@pytest.mark.parametrize("dropout", [0, 0.1])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_between_calls_takes_effect(fp8_device, change, dropout):
    x = torch.randn(6, 2, 32, device=fp8_device).bfloat16()
    used, fresh = new_layer(fp8_device, dropout), new_layer(fp8_device, dropout)
    torch.testing.assert_close(outcome(used, x), outcome(used, x))
    assert all(module._shortcut for module in (used.children() if dropout else [used]))
    for layer in (used, fresh):
        torch.manual_seed(2)
        change(layer)
    after = [outcome(used, x), outcome(used, x)]
    torch.testing.assert_close(after, [outcome(fresh, x)] * 2)


@pytest.mark.parametrize("dropout", [0, 0.1])
@pytest.mark.parametrize(("rows", "options"), [(5, {}), (6, {"window_size": (1, 0)})])
def test_other_arguments_take_effect(fp8_device, rows, options, dropout):
    x = torch.randn(6, 2, 32, device=fp8_device).bfloat16()
    used, fresh = new_layer(fp8_device, dropout), new_layer(fp8_device, dropout)
    outcome(used, x)
    torch.testing.assert_close(outcome(used, x[:rows], **options), outcome(fresh, x[:rows], **options))


@pytest.mark.parametrize(
    ("kind", "name", "values"),
    [
        ("encoder", "self_attn_mask_type", ("causal", "no_mask")),
        ("encoder", "window_size", ((1, 0), None)),
        ("decoder", "window_size", (None, (1, 0))),
        ("decoder", "enc_dec_attn_mask_type", ("no_mask", "causal")),
        ("decoder", "enc_dec_window_size", ((1, 1), None)),
    ],
)
def test_a_mask_that_is_set_on_the_layer_takes_effect(device, kind, name, values):
    x, options = torch.randn(6, 2, 32, device=device), {"layer_type": kind, "device": device}
    layer, expected = (te.TransformerLayer(32, 64, 2, **options, **{name: value}).eval() for value in values)
    layer.load_state_dict(expected.state_dict())
    assert getattr(layer, name) == values[0]
    assert not torch.equal(layer(x, encoder_output=x), expected(x, encoder_output=x))
    setattr(layer, name, values[1])
    torch.testing.assert_close(layer(x, encoder_output=x), expected(x, encoder_output=x))


def give_data(name, change):
    return lambda layer: setattr(getattr(layer, name), "data", change(getattr(layer, name).data))


def move_scales(layer):
    """The old memory stays, with other scales."""
    state, layer.__dict__["old"] = layer.get_extra_state(), [scaler.table for scaler in layer._scalers]
    for scaler in layer._scalers:
        scaler.table.fill_(3)
        scaler.reset()
    layer.set_extra_state(state)


MOVES = {
    "new weight": give_data("fc1_weight", torch.neg),
    "new bias": give_data("fc2_bias", lambda bias: bias + 1),
    "new gain": give_data("layer_norm_weight", torch.neg),
    "transposed in place": give_data("fc2_weight", torch.t),
    "changed in place": lambda layer: [weight.data.add_(0.25) for weight in layer.parameters()],
    "new scales": move_scales,
}


@pytest.mark.parametrize("recipe", [None, DelayedScaling(amax_history_len=2)], ids=["bf16", "delayed"])
@pytest.mark.parametrize("copies", [False, True], ids=["in place", "copies"])
@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_parameters_and_scales_are_read_where_they_now_are(fp8_device, move, copies, recipe):
    """The kernels read a copy of a zero-centred gain."""
    torch.manual_seed(0)
    used = te.LayerNormMLP(32, 32, zero_centered_gamma=copies, device=fp8_device).bfloat16()
    used.layer_norm_weight.data.normal_()
    x = torch.randn(6, 32, device=fp8_device).bfloat16()
    for _ in range(3):
        outcome(used, x, recipe)
    move(used)
    assert used._shortcut
    fresh = copy.deepcopy(used)
    torch.testing.assert_close(*([outcome(layer, x, recipe) for _ in range(2)] for layer in (used, fresh)))


def test_data_of_another_shape_is_still_refused(device):
    layer, x = te.Linear(16, 16, device=device), torch.randn(3, 16, device=device)
    layer(x)
    layer.bias.data = torch.zeros(4, device=device)
    with pytest.raises(ValueError, match="the bias has the shape"):
        layer(x)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_uses_its_own_weights(device, copied):
    layer, x = te.Linear(16, 16, device=device), torch.randn(3, 16, device=device)
    y, other = layer(x), copied(layer)
    other.weight.data.neg_()
    torch.testing.assert_close([other(x), layer(x)], [-y, y])


def test_a_used_layer_is_freed_without_the_garbage_collector(fp8_device):
    layer = new_layer(fp8_device)
    outcome(layer, torch.randn(6, 2, 32, device=fp8_device).bfloat16())
    weight = weakref.ref(layer.layernorm_mlp.fc1_weight)
    gc.disable()
    try:
        del layer
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", [te.Linear, te.LayerNormLinear])
def test_a_parameter_that_changes_between_the_passes_is_refused(device, kind):
    layer = kind(32, 32, device=device)
    y = layer(torch.randn(3, 32, device=device, requires_grad=True))
    layer.bfloat16()
    with pytest.raises(RuntimeError, match="has changed"):
        y.sum().backward()


def test_offloaded_and_moved_weights_are_freed():
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16))
    te.convert(model)
    accelerate.cpu_offload(model[0], execution_device=torch.device("cpu"))
    used = []
    model[0]._old_forward = functools.partial(
        lambda run, x: used.append(weakref.ref(model[0].weight)) or run(x), model[0]._old_forward
    )
    used.append(weakref.ref(model[1].weight))
    with torch.no_grad():
        model(torch.randn(3, 16))
    model[1].to("meta")
    assert [weight() for weight in used] == [None, None]


def test_a_layer_lets_go_of_a_branch_that_was_replaced(device):
    layer, x = new_layer(device), torch.randn(6, 2, 32, device=device).bfloat16()
    layer(x)
    weight = weakref.ref(layer.layernorm_mlp.fc1_weight)
    layer.add_module("layernorm_mlp", te.LayerNormMLP(32, 16, activation="relu").to(x))
    layer(x)
    assert weight() is None


def test_a_hook_before_a_branch_leaves_the_residual_alone(device):
    layer, x = new_layer(device), torch.randn(6, 2, 32, device=device).bfloat16()
    layer.layernorm_mlp.register_forward_pre_hook(lambda _, inputs: (0 * inputs[0],))
    silenced = new_layer(device)
    nn.init.zeros_(silenced.layernorm_mlp.fc2_weight)
    torch.testing.assert_close(layer(x), silenced(x))
