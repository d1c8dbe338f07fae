"""Awkward and bad arguments of octavo.pytorch, and the paths of other GPUs."""

import copy
import inspect
import logging
import os
import re
import subprocess
import sys

import pytest
import torch

import octavo.pytorch as te
from conftest import ROOT
from octavo import _arguments
from octavo.common import recipe
from octavo.pytorch import _devices
from plain_layers import RECIPES, Plain, assert_close, future, outcome, randomized

MAKERS = {
    "Linear": lambda **options: te.Linear(20, 20, **options),
    "LayerNorm": lambda **options: te.LayerNorm(20, **options),
    "RMSNorm": lambda **options: te.RMSNorm(20, **options),
    "LayerNormLinear": lambda **options: te.LayerNormLinear(20, 20, **options),
    "LayerNormMLP": lambda **options: te.LayerNormMLP(20, 30, **options),
    "MultiheadAttention": lambda **options: te.MultiheadAttention(20, 2, 8, attention_dropout=0, **options),
    "TransformerLayer": lambda **options: te.TransformerLayer(
        20, 30, 2, hidden_dropout=0, attention_dropout=0, **options
    ),
}
EACH = pytest.mark.parametrize("name", MAKERS)


@EACH
def test_wrong_types_devices_and_shapes_raise(device, name):
    layer, x = MAKERS[name](device=device), torch.randn(4, 2, 20, device=device)
    for wrong in (
        x.long(),
        x.double(),
        x.tolist(),
        None,
        x.to_sparse(),
        *([] if name.endswith("Norm") else [x.bfloat16()]),
    ):
        with pytest.raises(TypeError), te.autocast():
            layer(wrong)
    for wrong in (x[..., :19], x.sum(), x.to("meta" if device == "cpu" else "cpu")):
        with pytest.raises(ValueError, match=r"shape|is on"), te.autocast():
            layer(wrong)
    assert layer(x).isfinite().all()


@EACH
@pytest.mark.parametrize("fp8", [False, True])
def test_second_derivatives_raise_and_the_layer_goes_on(device, name, fp8):
    layer, x = MAKERS[name](device=device), torch.randn(4, 2, 20, device=device, requires_grad=True)
    run = te.autocast(fp8)(lambda x: layer(x).sum())
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(run(x), x, create_graph=True)
    assert torch.autograd.grad(run(x), x)[0].isfinite().all()


@EACH
def test_a_replaced_parameter_of_another_shape_raises(device, name):
    for key, weight in MAKERS[name]().named_parameters():
        layer = MAKERS[name](device=device)
        layer.get_parameter(key).data = torch.zeros(len(weight) + 1, *weight.shape[1:], device=device)
        with pytest.raises((ValueError, RuntimeError)):
            layer(torch.randn(4, 2, 20, device=device))


@EACH
@pytest.mark.parametrize("fp8", [False, True])
def test_strided_and_unaligned_tensors_give_the_same(fp8_device, name, fp8):
    layer = randomized(MAKERS[name](device=fp8_device, params_dtype=torch.bfloat16))
    run = te.autocast(fp8, recipe=RECIPES["current"])(layer.__call__)
    x = torch.randn(41, 2, 5, device=fp8_device).bfloat16()[1::2].permute(2, 1, 0)
    expected = outcome(run, dict(layer.named_parameters()), [x.contiguous()])
    for weight in layer.parameters():
        weight.data = torch.cat((weight.flatten()[:1], weight.flatten())).detach()[1:].view_as(weight)
    assert_close(outcome(run, dict(layer.named_parameters()), [x]), expected, 0)
    run(x).mul_(2).sum().backward()  # in place, and with a gradient that has no strides
    assert all(weight.grad.isfinite().all() for weight in layer.parameters())


@EACH
@pytest.mark.parametrize("shape", [(0, 2, 20), (3, 0, 20)])
def test_empty_inputs_give_empty_outputs_and_zero_gradients(fp8_device, name, shape):
    layer, x = MAKERS[name](device=fp8_device), torch.zeros(shape, device=fp8_device, requires_grad=True)
    with te.autocast():
        y = layer(x)
    y.sum().backward()
    assert y.shape == x.grad.shape == shape
    assert not any(weight.grad.any() for weight in layer.parameters())


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [((), 1, 1), ((1,), 3, 130), ((129,), 257, 2), ((2, 1, 3), 16, 32)]
)
def test_any_size_works_in_fp8(fp8_device, name, rows, inputs, outputs):
    torch.manual_seed(0)
    layer, x = randomized(te.Linear(inputs, outputs, device=fp8_device)), torch.randn(*rows, inputs)
    plain = Plain(layer, {}, name, fp8_device)
    ours = outcome(
        te.autocast(recipe=RECIPES[name])(layer.__call__), dict(layer.named_parameters()), [x.to(fp8_device)]
    )
    assert_close(ours, outcome(lambda x: plain.linear(x, ""), plain.parameters, [x]), 1e-3)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"attn_mask_type": "diagonal"}, ValueError, "attn_mask_type is 'diagonal'"),
        ({"attn_mask_type": "padding"}, ValueError, "needs attention_mask or cu_seqlens_q"),
        ({"attn_mask_type": "padding", "attention_mask": torch.zeros(2, 1, 1, 5)}, TypeError, "must be bool"),
        ({"attn_mask_type": "padding", "attention_mask": torch.zeros(2, 1, 1, 4).bool()}, ValueError, "shape"),
        ({"attn_mask_type": "arbitrary", "attention_mask": torch.zeros(5, 4).bool()}, ValueError, "broadcast"),
        ({"core_attention_bias_type": "post_scale_bias"}, ValueError, "need it"),
        ({"window_size": (-2, 0)}, ValueError, "window_size"),
        ({"qkv_format": "thd"}, ValueError, "must be thd"),
    ],
)
def test_bad_masks_are_named(given, error, message):
    with pytest.raises(error, match=message):
        te.DotProductAttention(2, 8)(*torch.randn(3, 5, 2, 2, 8), **given)


@pytest.mark.parametrize("keys", [5, 7])
def test_padded_cross_attention_asks_for_two_masks(keys):
    x, encoded = torch.randn(5, 2, 20), torch.randn(keys, 2, 20)
    masks = torch.zeros(2, 1, 1, 5).bool(), torch.zeros(2, 1, 1, keys).bool()
    cross = MAKERS["MultiheadAttention"](attention_type="cross", attn_mask_type="padding", device="cpu")
    decoder = MAKERS["TransformerLayer"](layer_type="decoder", enc_dec_attn_mask_type="padding", device="cpu")
    for layer, name in ((cross, "attention_mask"), (decoder, "enc_dec_attn_mask")):
        with pytest.raises(ValueError, match=r"\(query_mask, key_mask\)"):
            layer(x, encoder_output=encoded, **{name: masks[1]})
        assert layer(x, encoder_output=encoded, **{name: masks}).shape == x.shape


@pytest.mark.parametrize("kind", ["padding", "padding_causal"])
def test_a_sequence_that_is_longer_than_its_slot_raises(device, kind):
    layer = MAKERS["TransformerLayer"](attn_input_format="thd", self_attn_mask_type=kind, device=device)
    real, slots = torch.tensor([[0, 6, 8], [0, 4, 12]], device=device)
    with pytest.raises(ValueError, match=r"6 tokens.*room for 4"):
        layer(torch.randn(12, 20, device=device), cu_seqlens_q=real, cu_seqlens_q_padded=slots)


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        (None, "need cu_seqlens"),
        ([0, 4, 11], "within"),
        ([0, 6, 4], "never fall"),
        ([1, 4], "start"),
        ([0, 9], "max_seqlen"),
        ([0, 7], "rotary"),
    ],
)
def test_bad_offsets_are_named(device, offsets, message):
    layer = te.MultiheadAttention(16, 2, attention_dropout=0, qkv_format="thd", device=device)
    angles = te.RotaryPositionEmbedding(8)(6 if message == "rotary" else 10)
    given = {"max_seqlen_q": 8, "rotary_pos_emb": angles.to(device)}
    with pytest.raises(ValueError, match=message):
        layer(
            torch.randn(10, 16, device=device), cu_seqlens_q=offsets and torch.tensor(offsets, device=device), **given
        )


@pytest.mark.parametrize(
    "make",
    [
        lambda: te.Linear(0, 4),
        lambda: te.Linear(4.0, 4),
        lambda: te.Linear(4, 5, parameters_split=("a", "b")),
        lambda: te.Linear(4, 5, tp_size=2, parallel_mode="column"),
        lambda: te.LayerNormMLP(4, 4, activation="tanh"),
        lambda: te.TransformerLayer(8, 8, 4, num_gqa_groups=3),
        lambda: te.TransformerLayer(8, 8, 4, hidden_dropout=2),
        lambda: te.autocast(recipe="delayed"),
        lambda: recipe.DelayedScaling(fp8_format=recipe.Format.E5M2),
        lambda: recipe.DelayedScaling(amax_history_len=0),
        lambda: recipe.DelayedScaling(amax_compute_algo=max),
        lambda: recipe.Float8BlockScaling(fp8_format=recipe.Format.HYBRID),
    ],
)
def test_bad_options_are_refused_at_once(make):
    with pytest.raises((TypeError, ValueError), match=r" is |parameters_split"):
        make()


@pytest.mark.parametrize("autocast", [te.autocast, te.fp8_autocast])
def test_a_recipe_in_the_place_of_a_switch_is_refused(autocast):
    for given in ([RECIPES["block"]], [recipe.Float8BlockScaling], [True, RECIPES["block"]]):
        with pytest.raises(TypeError, match="recipe="):
            autocast(*given)


def test_the_manual_lists_each_argument_that_raises_and_each_does():
    table = (ROOT / "docs/pytorch.md").read_text().partition("## What raises")[2].partition("\n## ")[0]
    listed = {name for row in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for name in re.findall(r"`(\w+)`", row)}
    assert listed == _arguments.FIXED.keys()

    x, tried = torch.randn(3, 2, 20, device=_devices.home(None)), set()
    heads = x.view(3, 2, 2, 10)
    calls = [(getattr(te, name), make) for name, make in MAKERS.items()]
    calls += [
        (layer.forward, lambda layer=layer, **given: layer(x, **given))
        for layer in (make() for make in MAKERS.values())
    ]
    calls += [(kind, kind) for kind in (recipe.DelayedScaling, recipe.Float8CurrentScaling, recipe.Float8BlockScaling)]
    calls += [
        (te.GroupedLinear, lambda **given: te.GroupedLinear(2, 4, 4, **given)),
        (te.InferenceParams, lambda **given: te.InferenceParams(1, 4, **given)),
        (te.ops.BasicLinear, lambda **given: te.ops.BasicLinear(4, 4, **given)),
        (te.make_graphed_callables, lambda **given: te.make_graphed_callables(torch.neg, (x,), **given)),
        (
            cast_shards := te.tensor.utils.cast_master_weights_to_fp8,
            lambda **given: cast_shards([], [], [], None, **given),
        ),
        *(
            (kind, lambda kind=kind, **given: kind([x], 1, **given))
            for kind in (te.optimizers.FusedAdam, te.optimizers.FusedSGD)
        ),
        (te.checkpoint, lambda **given: te.checkpoint(torch.neg, x, **given)),
        (te.DotProductAttention, lambda **given: te.DotProductAttention(2, 10, **given)),
        (te.DotProductAttention.forward, lambda **given: te.DotProductAttention(2, 10)(heads, heads, heads, **given)),
        (te.attention.apply_rotary_pos_emb, lambda **given: te.attention.apply_rotary_pos_emb(heads, heads, **given)),
    ]
    for function, call in calls:
        for name in inspect.signature(function).parameters.keys() & listed:
            if function is te.TransformerLayer and name.startswith(("ub_overlap", "ub_bulk")):
                continue  # they only refine ub_tp_comm_overlap
            with pytest.raises(NotImplementedError, match=name):
                call(**{name: 5})
            tried.add(name)
    assert tried == listed


def test_the_manual_lists_each_name_that_raises_and_each_does():
    paragraph = re.search(r"These names exist only.*?\n\n", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)[0]
    assert set(re.findall(r"`(\w+)`", paragraph)) == {*_arguments.ABSENT, "NotImplementedError"}
    for name in _arguments.ABSENT:
        kind = (vars(te) | vars(recipe) | vars(te.tensor.mxfp8_tensor))[name]
        for called in (kind, type("Subclass", (kind,), {})):
            with pytest.raises(NotImplementedError, match=name):
                called(fp8_format=recipe.Format.E4M3)


@pytest.mark.parametrize("kind", [recipe.DelayedScaling, recipe.Float8CurrentScaling, recipe.Float8BlockScaling])
def test_recipes_take_older_keywords_and_warn_of_any_that_would_matter(kind, recwarn):
    assert kind(interval=1, override_linear_precision=(False,) * 3, params_dtype=torch.bfloat16, device=0) == kind()
    assert not recwarn
    for name, value in {"interval": 2, "override_linear_precision": (False, False, True), "margn": 1}.items():
        with pytest.warns(UserWarning, match=f"ignores {name}="):
            assert kind(**{name: value}) == kind()


def test_the_defaults_of_later_releases_are_taken():
    x, late = torch.randn(3, 2, 20), {"softcap": None, "thd_attention_policies": None}
    late["thd_attention_policy_dispatch"] = "auto"
    for name in ("MultiheadAttention", "TransformerLayer"):
        layer = MAKERS[name](softcap=0.0, device="cpu")
        assert torch.equal(layer(x), layer(x, **late))
        with pytest.raises(NotImplementedError, match="softcap"):
            layer(x, softcap=30.0)  # though it could repeat its last call
    core, heads = te.DotProductAttention(2, 10, softcap=0.0, name="core"), [x.view(3, 2, 2, 10)] * 3
    late |= dict.fromkeys(["score_mod", "score_mod_bprop", "score_mod_tensors", "qkv_layer", "kv_layer"])
    assert torch.equal(core(*heads), core(*heads, bf16_backward=True, qkv_interleave_dim=-3, **late))
    with pytest.raises(NotImplementedError, match="qkv_layer"):
        core(qkv_layer=torch.stack(heads, -3))
    assert recipe.DelayedScaling(backward_override=None) == recipe.DelayedScaling()


@pytest.mark.parametrize(("capability", "has_bf16"), [(None, True), ((7, 5), False), ((8, 0), True)])
def test_the_check_for_bf16_gives_its_reason(monkeypatch, capability, has_bf16):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    is_available, reason = te.is_bf16_available(return_reason=True)
    assert te.is_bf16_available() == is_available == (not reason) == has_bf16
    assert te.get_device_compute_capability() == (capability or (0, 0))


@pytest.mark.parametrize("kind", ["RMSNorm", "LayerNorm"])
def test_the_heads_norms_follow_params_dtype(kind):
    layer = MAKERS["TransformerLayer"](qk_norm_type=kind, params_dtype=torch.bfloat16)
    assert {weight.dtype for weight in layer.parameters()} == {torch.bfloat16}


def reset(layer, **options):
    for module in layer.modules():
        if hasattr(module, "reset_parameters"):
            module.reset_parameters(**options)
    return layer


@EACH
def test_a_reset_takes_a_layer_off_the_meta_device_unless_it_is_deferred(name):
    options = {} if name.endswith("Norm") else {"bias": False}
    torch.manual_seed(0)
    expected = MAKERS[name](**options)
    torch.manual_seed(0)
    layer = reset(MAKERS[name](device="meta", **options), defer_init=True)
    assert all(weight.is_meta for weight in layer.parameters())
    torch.testing.assert_close(reset(layer).state_dict(), expected.state_dict())
    assert not any(getattr(value, "is_meta", False) for module in layer.modules() for value in vars(module).values())

    x = torch.randn(3, 2, 20, device=_devices.home(None))
    state = copy.deepcopy(randomized(layer).state_dict())
    torch.testing.assert_close(reset(layer, defer_init=True).state_dict(), state)
    with te.autocast():
        layer(x).sum().backward()
    assert all(weight.grad is not None for weight in layer.parameters())


def test_a_reset_restores_the_rotary_frequencies():
    fresh, rotary = te.RotaryPositionEmbedding(16, 0.5), te.RotaryPositionEmbedding(16, 0.5)
    rotary.inv_freq.zero_()
    torch.testing.assert_close([reset(rotary)(5), reset(rotary.to("meta"))(5)], [fresh(5)] * 2)


def test_a_layer_made_on_the_meta_device_starts_later(device):
    layer = reset(MAKERS["TransformerLayer"](device="meta").to_empty(device=device))
    with te.autocast():
        assert layer(torch.randn(3, 2, 20, device=device)).std().item() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("lacks", "said"),
    [
        (("kernels", "fp8", "blocks"), "plain PyTorch"),
        (("fp8", "blocks"), "without FP8"),
        (("blocks",), "stands in"),
        ((), "emulated"),
    ],
)
def test_an_older_gpu_takes_its_path_and_says_so_once(monkeypatch, caplog, lacks, said):
    monkeypatch.setattr(_devices, "obstacles_on", lambda _: _devices.Obstacles(**dict.fromkeys(lacks, "it is old")))
    options = {"num_attention_heads": 2}
    layer, x = randomized(MAKERS["TransformerLayer"](device="cpu", attn_input_format="bshd")), torch.randn(2, 5, 20)
    plain = Plain(layer, options, None if "fp8" in lacks else "current" if lacks else "block")
    try:
        _devices.announce.cache_clear()
        _devices.notice.cache_clear()
        with caplog.at_level(logging.WARNING):
            for _ in range(2):
                ours = outcome(
                    te.autocast(recipe=RECIPES["block"])(layer.__call__), dict(layer.named_parameters()), [x]
                )
    finally:
        _devices.announce.cache_clear()
    assert_close(
        ours,
        outcome(lambda x: plain.transformer(x, future(5)), plain.parameters, [x]),
        2e-5 if "fp8" in lacks else 0.02,
    )
    assert caplog.text.count(said) == 1


@pytest.mark.parametrize(
    ("capability", "said"), [(None, "FP8"), ("7.5", "plain PyTorch"), ("8.0", "without FP8"), ("8.9", "in FP8")]
)
def test_minigpt_learns_its_pattern(device, capability, said):
    if capability and device == "cpu":
        pytest.skip("only a GPU can act as an older one")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OCTAVO_COMPUTE_CAPABILITY": capability or ""}
    command = [sys.executable, ROOT / "examples/minigpt.py", "--device", device, "--small"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stderr.count("octavo.pytorch: ") == 1
    assert said in done.stderr
    assert len(re.findall(r"^(BF16|FP8)\b.* 100.0%$", done.stdout, re.MULTILINE)) == (4 if device == "cuda" else 2)
