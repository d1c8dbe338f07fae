"""Each layer of octavo.pytorch against plain PyTorch, and in FP8 against an independent emulation."""

import pytest
import torch

import octavo.pytorch as te
from octavo.common.recipe import DelayedScaling
from plain_layers import (
    ACTIVATIONS,
    GATES,
    RECIPES,
    Plain,
    assert_close,
    distance,
    distances,
    future,
    outcome,
    randomized,
)

# No size is a multiple of 16.
BATCH, LENGTH, WIDTH = 3, 11, 24
LAYER = {
    "hidden_size": WIDTH,
    "ffn_hidden_size": 50,
    "num_attention_heads": 4,
    "hidden_dropout": 0,
    "attention_dropout": 0,
}
LLAMA = {
    "normalization": "RMSNorm",
    "activation": "swiglu",
    "bias": False,
    "num_gqa_groups": 2,
    "fuse_qkv_params": True,
}


def normed_linear(plain, x):
    normalized = plain.norm(x, "layer_norm_")
    y = plain.linear(normalized, "")
    return (y, normalized) if plain.options.get("return_layernorm_output") else y


def transformer(options, rotary=False):
    def run(layer, x):
        size = layer.self_attention.core_attention._heads[2]
        embedding = te.RotaryPositionEmbedding(size, interleaved=options.get("rotary_pos_interleaved", False))
        return layer(x, rotary_pos_emb=embedding(x.shape[1] + 5).to(x.device) if rotary else None)

    def expect(plain, x):
        return plain.transformer(x, future(x.shape[1]), torch.arange(x.shape[1]) if rotary else None)

    return te.TransformerLayer, LAYER | {"attn_input_format": "bshd"} | options, run, expect


def called(layer, x):
    return layer(x)


SIZES = {"in_features": WIDTH, "out_features": 37}
MLP = {"hidden_size": WIDTH, "ffn_hidden_size": 50}
# The class, its arguments, how it is called, and the same in plain PyTorch.
WITH_GEMMS = {
    "linear": (te.Linear, SIZES, called, lambda plain, x: plain.linear(x, "")),
    "linear in parts": (
        te.Linear,
        SIZES | {"parameters_split": {"a": 30, "b_": 7}},
        called,
        lambda plain, x: plain.linear(x, "", ["a_", "b_"]),
    ),
    "normed linear": (te.LayerNormLinear, SIZES, called, normed_linear),
    "normed linear that shows its norm": (
        te.LayerNormLinear,
        SIZES | {"return_layernorm_output": True, "normalization": "RMSNorm", "zero_centered_gamma": True},
        called,
        normed_linear,
    ),
    **{
        f"{name} mlp": (te.LayerNormMLP, MLP | {"activation": name}, called, lambda plain, x: plain.mlp(x)[0])
        for name in ("gelu", "swiglu", "reglu")
    },
    "mlp that shows its norm and bias": (
        te.LayerNormMLP,
        MLP | {"return_layernorm_output": True, "return_bias": True},
        called,
        lambda plain, x: (lambda y, normalized: (y, plain.parameters["fc2_bias"], normalized))(
            *plain.mlp(x, adds_bias=False)
        ),
    ),
    "attention": (
        te.MultiheadAttention,
        {"hidden_size": WIDTH, "num_attention_heads": 3, "attention_dropout": 0},
        lambda layer, x: layer(x.transpose(0, 1)).transpose(0, 1),
        lambda plain, x: plain.multi_head(x, "", future(x.shape[1]))[0],
    ),
    "gpt layer": transformer({"kv_channels": 8}),
    "llama layer": transformer(LLAMA | {"kv_channels": 8}, rotary=True),
}
CASES = WITH_GEMMS | {
    "layer norm": (te.LayerNorm, {"normalized_shape": WIDTH}, called, lambda plain, x: plain.norm(x, "")),
    "rms norm": (
        te.RMSNorm,
        {"hidden_size": WIDTH, "zero_centered_gamma": True, "eps": 0.1},
        called,
        lambda plain, x: plain.norm(x, "", 0.1),
    ),
    **{
        f"{name} mlp": (te.LayerNormMLP, MLP | {"activation": name}, called, lambda plain, x: plain.mlp(x)[0])
        for name in (*ACTIVATIONS, *GATES)
    },
    "interleaved with biases": transformer({"fuse_qkv_params": True, "num_gqa_groups": 2}),
    "fused and not interleaved": transformer(LLAMA | {"qkv_weight_interleaved": False}, rotary=True),
    "interleaved angles": transformer(LLAMA | {"rotary_pos_interleaved": True}, rotary=True),
    "normed heads": transformer({"qk_norm_type": "RMSNorm", "qk_norm_before_rope": True}, rotary=True),
    "norm after": transformer({"output_layernorm": True}),
    "residual after norm": transformer(LLAMA | {"apply_residual_connection_post_layernorm": True}),
    "side by side": transformer({"parallel_attention_mlp": True}),
}


class Pair:
    def __init__(self, case, device, recipe=None, dtype=torch.float32):
        torch.manual_seed(0)
        kind, options, self.run, self.expect = case
        self.layer = randomized(kind(**options, device=device)).to(dtype)
        self.device, self.dtype = device, dtype
        self.exact, self.emulated = Plain(self.layer, options), Plain(self.layer, options, recipe, device)

    def ours(self, x, recipe=None):
        def run(x):
            with te.autocast(enabled=recipe is not None, recipe=recipe):
                return self.run(self.layer, x)

        return outcome(run, dict(self.layer.named_parameters()), [x.to(self.device, self.dtype)])

    def of(self, plain, x):
        return outcome(lambda x: self.expect(plain, x), plain.parameters, [x.to(self.dtype).float()])


@pytest.mark.parametrize("name", CASES)
def test_matches_plain_pytorch(device, name):
    pair, x = Pair(CASES[name], device), torch.randn(BATCH, LENGTH, WIDTH)
    assert_close(pair.ours(x), pair.of(pair.exact, x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", WITH_GEMMS)
def test_narrow_types_match_within_their_rounding(device, name, dtype):
    pair, x = Pair(CASES[name], device, dtype=dtype), torch.randn(BATCH, LENGTH, WIDTH)
    ours = pair.ours(x)
    assert {value.dtype for value in ours.values()} == {dtype}
    assert_close(ours, pair.of(pair.exact, x), (8 if name == "reglu mlp" else 2.5) * torch.finfo(dtype).eps)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("name", WITH_GEMMS)
def test_fp8_matches_an_emulation_as_the_inputs_grow_and_shrink(fp8_device, name, recipe):
    pair = Pair(CASES[name], fp8_device, recipe)
    for size in (1, 3, 0.1, 0.1, 0.1):
        x = size * torch.randn(BATCH, LENGTH, WIDTH)
        ours, emulated = pair.ours(x, RECIPES[recipe]), pair.of(pair.emulated, x)
        pair.emulated.update()
        # A value that rounds the other way moves a result by a small part of what FP8 does.
        error = max(distances(emulated, pair.of(pair.exact, x)).values())
        assert error > 0.03
        assert_close(ours, emulated, error / 4)


@pytest.mark.parametrize("recipe", [None, "delayed", "current", "block"])
@pytest.mark.parametrize("style", ["llama", "gpt"])
def test_sizes_for_the_fused_kernels_err_no_more_than_the_emulation(fp8_device, style, recipe):
    options = {"hidden_size": 256, "ffn_hidden_size": 384} | (LLAMA if style == "llama" else {})
    pair = Pair(transformer(options, rotary=style == "llama"), fp8_device, recipe, torch.bfloat16)
    chosen = DelayedScaling(amax_history_len=2, margin=1) if recipe == "delayed" else RECIPES.get(recipe)
    for _ in range(2):
        x = torch.randn(2, 128, 256)
        exact = pair.of(pair.exact, x)
        ours, emulated = distances(pair.ours(x, chosen), exact), distances(pair.of(pair.emulated, x), exact)
        pair.emulated.update()
        assert {name: gap for name, gap in ours.items() if not gap < 0.012 + 1.2 * emulated[name]} == {}
        assert recipe is None or ours["input 0"] > 0.7 * emulated["input 0"]


def test_the_default_layout_has_the_sequence_first(device):
    layer = randomized(te.TransformerLayer(**LAYER, device=device))
    plain, x = Plain(layer, LAYER), torch.randn(LENGTH, BATCH, WIDTH)
    expected = outcome(
        lambda x: plain.transformer(x.transpose(0, 1), future(LENGTH)).transpose(0, 1), plain.parameters, [x]
    )
    assert_close(outcome(layer, dict(layer.named_parameters()), [x.to(device)]), expected)


@pytest.mark.parametrize("fused", [False, True])
def test_a_decoder_attends_to_a_padded_encoder(device, fused):
    options = LAYER | {
        "layer_type": "decoder",
        "attn_input_format": "bshd",
        "fuse_qkv_params": fused,
        "num_gqa_groups": 2,
    }
    layer = randomized(te.TransformerLayer(**options, enc_dec_attn_mask_type="padding", device=device))
    plain, inputs = Plain(layer, options), [torch.randn(BATCH, LENGTH, WIDTH), torch.randn(BATCH, 7, WIDTH)]
    padding = (torch.arange(7) >= torch.tensor([7, 2, 5])[:, None])[:, None, None]
    masks = (torch.zeros(BATCH, 1, 1, LENGTH, dtype=torch.bool, device=device), padding.to(device))
    ours = outcome(
        lambda x, encoded: layer(x, encoder_output=encoded, enc_dec_attn_mask=masks),
        dict(layer.named_parameters()),
        [x.to(device) for x in inputs],
    )
    expected = outcome(lambda x, e: plain.transformer(x, future(LENGTH), None, e, padding), plain.parameters, inputs)
    assert_close(ours, expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 0.02)])
@pytest.mark.parametrize("lengths", [(5, 0, 1, 14, 9), (300, 170, 42)])
def test_packed_sequences_stay_apart_and_start_their_positions_anew(device, lengths, dtype, tolerance):
    options = LAYER | LLAMA | {"attn_input_format": "thd", "self_attn_mask_type": "padding_causal", "kv_channels": 16}
    layer = randomized(te.TransformerLayer(**options, device=device)).to(dtype)
    plain, x = Plain(layer, options), torch.randn(sum(lengths), WIDTH).to(dtype)
    offsets = torch.tensor([0, *lengths]).cumsum(0).int().to(device)
    angles = te.RotaryPositionEmbedding(16)(max(lengths)).to(device)

    def expect(x):
        rows = [row for row in x.split(lengths) if len(row)]
        return torch.cat([plain.transformer(row[None], future(len(row)), torch.arange(len(row)))[0] for row in rows])

    def run(x):
        return layer(x, rotary_pos_emb=angles, cu_seqlens_q=offsets, cu_seqlens_kv=offsets, max_seqlen_q=max(lengths))

    ours = outcome(run, dict(layer.named_parameters()), [x.to(device)])
    assert_close(ours, outcome(expect, plain.parameters, [x.float()]), tolerance)


@pytest.mark.parametrize("inner", ["self_attention.proj", "self_attention", "layernorm_mlp"])
def test_a_hook_inside_a_layer_is_called_and_changes_nothing(device, inner):
    pair, x = Pair(CASES["llama layer"], device), torch.randn(BATCH, LENGTH, WIDTH)
    seen = []
    pair.layer.get_submodule(inner).register_forward_hook(lambda _, inputs, y: seen.append(y.shape))
    assert_close(pair.ours(x), pair.of(pair.exact, x))
    assert seen == [x.shape]


@pytest.mark.parametrize("name", ["gpt layer", "llama layer"])
def test_a_usual_layer_is_one_node_that_leaves_its_arguments_alone(device, name):
    kind, options, *rest = CASES[name]
    pair = Pair((kind, options | {"hidden_size": 32}, *rest), device, dtype=torch.bfloat16)  # so nothing is padded
    x, grad = (torch.randn(BATCH, LENGTH, 32, device=device).bfloat16() for _ in range(2))
    before = x.clone(), grad.clone()
    y = pair.run(pair.layer, x.requires_grad_())
    assert {node.name() for node, _ in y.grad_fn.next_functions if node} == {"torch::autograd::AccumulateGrad"}
    y.backward(grad)
    torch.testing.assert_close((x, grad), before, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["hidden_dropout", "attention_dropout", "drop_path_rate"])
def test_dropout_keeps_the_mean_follows_the_seed_and_ends_with_training(device, kind):
    torch.manual_seed(0)
    options = LAYER | {"attn_input_format": "bshd", "parallel_attention_mlp": True}
    layer = randomized(te.TransformerLayer(**options | {kind: 0.3}, device=device))
    x = torch.randn(1, LENGTH, WIDTH)
    expected = Plain(layer, options).transformer(x, future(LENGTH))
    runs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        runs.append(layer(x.to(device).expand(2000, -1, -1)))
    assert torch.equal(runs[0], runs[1])
    assert not torch.equal(runs[0], runs[2])
    assert distance(runs[0], expected.expand(2000, -1, -1)) > 0.1
    assert distance(runs[0].mean(0, keepdim=True), expected) < 0.03
    assert distance(layer.eval()(x.to(device)), expected) < 1e-5


@pytest.mark.parametrize("frozen", ["weight", "bias", "norm", "qkv", "fc1"])
@pytest.mark.parametrize("recipe", [None, "current"])
def test_frozen_parameters_get_no_gradient_and_change_no_other(fp8_device, frozen, recipe):
    pair, x = Pair(CASES["gpt layer"], fp8_device), torch.randn(BATCH, LENGTH, WIDTH)
    expected = {name: value for name, value in pair.ours(x, RECIPES.get(recipe)).items() if frozen not in name}
    for name, weight in pair.layer.named_parameters():
        weight.requires_grad_(frozen not in name)
    assert_close(pair.ours(x, RECIPES.get(recipe)), expected, 1e-6)


def test_a_norm_takes_several_dimensions(device):
    layer, x = randomized(te.LayerNorm((3, 5), device=device)), torch.randn(4, 3, 5, device=device)
    torch.testing.assert_close(layer(x), torch.nn.functional.layer_norm(x, (3, 5), layer.weight, layer.bias))


def test_names_shapes_and_defaults_are_transformer_engines():
    layer = te.TransformerLayer(64, 256, 4, num_gqa_groups=2, layer_type="decoder", activation="swiglu")
    norm = {"layer_norm_weight": (64,), "layer_norm_bias": (64,)}
    query, out = {"query_weight": (64, 64), "query_bias": (64,)}, {"weight": (64, 64), "bias": (64,)}
    key_value = {"key_weight": (32, 64), "key_bias": (32,), "value_weight": (32, 64), "value_bias": (32,)}
    expected = {
        "self_attention.layernorm_qkv": norm | query | key_value,
        "self_attention.proj": out,
        "inter_attention.layernorm_query": norm | query,
        "inter_attention.key_value": key_value,
        "inter_attention.proj": out,
        "layernorm_mlp": norm
        | {"fc1_weight": (512, 64), "fc1_bias": (512,), "fc2_weight": (64, 256), "fc2_bias": (64,)},
    }
    assert {name: tuple(weight.shape) for name, weight in layer.named_parameters()} == {
        f"{module}.{name}": shape for module, shapes in expected.items() for name, shape in shapes.items()
    }
    assert (layer.hidden_dropout, layer.self_attention.core_attention.attention_dropout) == (0.1, 0.1)
    assert layer.layernorm_mlp.fc1_weight.std().item() == pytest.approx(0.023, rel=0.03)
    assert not layer.layernorm_mlp.fc1_bias.any()
    assert layer.layernorm_mlp.layer_norm_weight.eq(1).all()
