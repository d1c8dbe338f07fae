"""The Flax modules' options, against plain JAX on parameters of Transformer Engine's names."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers.models.t5.modeling_t5 import T5Attention

from conftest import ROOT
from jax_tools import (
    DELAYED,
    GPT,
    RECIPES,
    SCALES,
    assert_close,
    distance,
    flat,
    jax,
    nn,
    normal,
    step_of,
    te,
    under,
    variables_of,
)
from octavo.common import recipe
from pages import blocks

subjaxprs = pytest.importorskip("jax.extend.core").subjaxprs
jnp, modules = jax.numpy, te.flax
DECODER = modules.TransformerLayerType.DECODER
X, Y_GRAD, MEMORY = normal(2, 7, 24), normal(2, 7, 24, seed=1), normal(2, 5, 24, seed=2)
HIDDEN = (normal(2, 1, 7, 7, seed=3) > 0.5) & ~np.eye(7, dtype=bool)
HIDDEN_MEMORY = np.arange(5) >= np.array([5, 3])[:, None, None, None]


class Plain:
    """A TransformerLayer, from JAX's own attention and Flax's own norms. It shares no code with Octavo."""

    def __init__(self, layer):
        self.layer = layer

    def norm(self, p, x):
        gain = {"scale": p["scale"] + self.layer.zero_centered_gamma}
        if self.layer.layernorm_type == "rmsnorm":
            return nn.RMSNorm().apply({"params": gain}, x)
        return nn.LayerNorm().apply({"params": gain | {"bias": p["ln_bias"]}}, x)

    def dense(self, p, x, prefix=""):
        kernel = p[f"{prefix}kernel"]
        if f"{prefix}lora_a_kernel" in p:
            factor = self.layer.low_rank_adaptation_alpha / self.layer.low_rank_adaptation_dim
            kernel += factor * jnp.einsum(
                "i...r,...ro->i...o", p[f"{prefix}lora_a_kernel"], p[f"{prefix}lora_b_kernel"]
            )
        return jnp.tensordot(x, kernel, 1) + p.get(f"{prefix}bias", 0)

    def turned(self, x):
        (least, most), size = self.layer.rotary_pos_emb_windows, x.shape[-1]
        turns = np.exp(1j * np.arange(x.shape[1])[:, None, None] / np.geomspace(least, most, size // 2, endpoint=False))
        is_alternate = self.layer.rotary_pos_emb_group_method == "alternate"
        real, imaginary = jnp.split(x, 2, -1) if is_alternate else (x[..., ::2], x[..., 1::2])
        pairs = (real + 1j * imaginary) * turns
        return jnp.concatenate((pairs.real, pairs.imag), -1)

    def attention(self, p, x, memory, has_norm=True, **options):
        layer = self.layer
        x = self.norm(p.get("qkv") or p["query"], x) if has_norm else x
        memory = x if memory is None else memory
        if "qkv" in p:
            q, k, v = jnp.unstack(self.dense(p["qkv"], x), axis=2)
        elif "kv" in p:
            q, (k, v) = self.dense(p["query"], x), jnp.unstack(self.dense(p["kv"], memory), axis=2)
        else:
            q, k, v = self.dense(p["query"], x), self.dense(p["key"], memory), self.dense(p["value"], memory)
        q, k, v = (one.reshape(*one.shape[:2], -1, layer.hidden_size // layer.num_attention_heads) for one in (q, k, v))
        if layer.enable_rotary_pos_emb:
            q, k = self.turned(q), self.turned(k)
        mixed = jax.nn.dot_product_attention(q, k, v, scale=None if layer.scale_attn_logits else 1.0, **options)
        return self.dense(p["out"], mixed.reshape(x.shape)), x

    def mlp(self, p, x):
        x = self.norm(p, x)
        functions = {"linear": lambda x: x, "squared_relu": lambda x: jnp.maximum(x, 0) ** 2}
        functions = [functions.get(one) or getattr(nn, one) for one in self.layer.mlp_activations]
        wide = self.dense(p, x, "wi_")
        return self.dense(p, jnp.stack([one(wide[:, :, at]) for at, one in enumerate(functions)]).prod(0), "wo_"), x

    def __call__(self, variables, x):
        layer, p, is_decoder = self.layer, variables["params"], self.layer.layer_type is DECODER

        def added(x, y, normalized):
            return y + (normalized if layer.apply_residual_connection_post_layernorm else x)

        options = {"is_causal": "causal" in layer.self_attn_mask_type, "local_window_size": layer.window_size}
        if "padding" in layer.self_attn_mask_type:
            options["mask"] = ~HIDDEN
        if layer.enable_relative_embedding:
            options["bias"] = p["relpos_bias"]["rel_embedding"].T[t5_buckets(7, 7, not is_decoder)].transpose(2, 0, 1)
        own = p["self_attention" if is_decoder else "attention"]
        x = added(x, *self.attention(own, x, None, not layer.output_layernorm, **options))
        if is_decoder:
            x = added(x, *self.attention(p["encoder_decoder_attention"], x, MEMORY, mask=~HIDDEN_MEMORY))
        x = added(x, *self.mlp(p["mlp"], x))
        return self.norm(p["output_layernorm"], x) if layer.output_layernorm else x


def t5_buckets(queries, keys, bidirectional):
    ahead = torch.arange(keys) - torch.arange(queries)[:, None]
    return T5Attention._relative_position_bucket(ahead, bidirectional).numpy()


NO_BIAS = {"enable_relative_embedding": False}
LORA = {"low_rank_adaptation_dim": 3, "low_rank_adaptation_alpha": 2}
# The options, and how many calls of the kernels a forward pass makes.
LAYERS = {
    "defaults": ({}, 3),
    "all in the kernels": (
        NO_BIAS | {"enable_rotary_pos_emb": True, "use_bias": True, "num_gqa_groups": 1, "window_size": (2, 0)},
        1,
    ),
    "sequence first": (NO_BIAS | {"transpose_batch_sequence": True, "fuse_qkv_params": False}, 1),
    "norms after": (
        NO_BIAS | {"output_layernorm": True, "zero_centered_gamma": True, "mlp_activations": ("squared_relu",)},
        4,
    ),
    "adapters": (
        NO_BIAS | LORA | {"low_rank_adaptation_scope": "all", "enable_rotary_pos_emb": True, "num_gqa_groups": 1},
        7,
    ),
    "padded encoder": (
        {"self_attn_mask_type": "padding", "window_size": (3, 1), "apply_residual_connection_post_layernorm": True}
        | {"layernorm_type": "rmsnorm", "mlp_activations": ("gelu", "linear"), "scale_attn_logits": True},
        6,
    ),
    "decoder": (
        {"layer_type": DECODER, "self_attn_mask_type": "padding_causal", "use_bias": True}
        | {
            "enable_rotary_pos_emb": True,
            "rotary_pos_emb_group_method": "alternate",
            "rotary_pos_emb_windows": (2, 50),
        },
        6,
    ),
}


def calls_in(jaxpr):
    own = sum(equation.primitive.name == "ffi_call" for equation in jaxpr.eqns)
    return own + sum(map(calls_in, subjaxprs(jaxpr)))


@pytest.mark.parametrize("name", LAYERS)
def test_a_transformer_layer(name):
    options, calls = LAYERS[name]
    layer = modules.TransformerLayer(24, 40, 3, **options)
    order = (1, 0, 2) if layer.transpose_batch_sequence else (0, 1, 2)
    others = MEMORY, HIDDEN, HIDDEN_MEMORY, True

    def apply(variables, x):
        return layer.apply(variables, x.transpose(order), *others).transpose(order)

    variables = variables_of(layer, X.transpose(order), *others)
    assert_close(step_of(apply)(variables, X, Y_GRAD), step_of(Plain(layer))(variables, X, Y_GRAD), 1e-4)
    assert calls_in(jax.make_jaxpr(apply)(variables, X).jaxpr) == calls


def test_each_gemm_of_a_decoder_has_its_own_delayed_scales():
    layer = modules.TransformerLayer(24, 40, 3, 1, layer_type=DECODER, fuse_qkv_params=False)
    step = step_of(lambda variables, x: layer.apply(variables, x, MEMORY, deterministic=True))
    with under(DELAYED):
        variables = variables_of(layer, X, MEMORY)
        _, grads, _ = step(variables, X, Y_GRAD)
    amaxes = {name.rpartition("/")[0]: one for name, one in flat(grads[SCALES]).items() if name.endswith("amax")}
    assert len(amaxes) == 7
    assert all((one > 0).all() for one in amaxes.values())
    assert amaxes["encoder_decoder_attention/key/scaling"][0] == abs(MEMORY).max()


@pytest.mark.parametrize("bidirectional", [False, True])
def test_relative_positions_fall_in_the_buckets_of_t5(bidirectional):
    numbers = {"params": {"rel_embedding": np.arange(32, dtype=np.float32)[None]}}
    bias = modules.RelativePositionBiases(32, 128, 1).apply(numbers, 150, 140, bidirectional)
    assert (bias[0, 0] == t5_buckets(150, 140, bidirectional)).all()


@pytest.mark.parametrize("options", [{"layer_type": DECODER}, NO_BIAS | {"window_size": (3, 0)}])
def test_decoding_from_a_kv_cache_gives_what_the_whole_sequence_does(options):
    layer = modules.TransformerLayer(24, 40, 3, 1, enable_rotary_pos_emb=True, **options)
    others = MEMORY, None, HIDDEN_MEMORY, True
    variables = variables_of(layer, X, *others, decode=True)
    apply = jax.jit(lambda variables, x: layer.apply(variables, x, *others, decode=True, mutable="cache"))
    parts = []
    for part in (*np.split(X, (4, 5, 6), 1), X[:, :1]):
        y, changed = apply(variables, part)
        parts, variables = [*parts, y], variables | changed
    assert np.isnan(parts.pop()).all()  # the cache was full
    assert_close(np.concatenate(parts, 1), jax.jit(Plain(layer))(variables, X))


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("bshd_bshd_bshd", {"scale_factor": 0.7, "transpose_batch_sequence": True}),
        ("bs3hd", {"attn_mask_type": "no_mask", "attn_bias_type": "pre_scale_bias"}),
        ("bshd_bs2hd", {"attn_mask_type": "causal_bottom_right"}),
    ],
)
def test_dot_product_attention(layout, options):
    core, skipped = modules.DotProductAttention(8, 3, qkv_layout=layout, **options), 2 * (layout == "bshd_bs2hd")
    bias = normal(1, 3, 7, 7) if core.attn_bias_type else None

    def ours(_, qkv):
        qkv = qkv.swapaxes(0, 1) if core.transpose_batch_sequence else qkv
        packed = {"bs3hd": (qkv,), "bshd_bs2hd": (qkv[:, skipped:, 0], qkv[:, :, 1:])}
        y = core.apply({}, *packed.get(layout, jnp.unstack(qkv, axis=2)), bias=bias)
        return y.swapaxes(0, 1) if core.transpose_batch_sequence else y

    def plain(_, qkv):
        scaled = None if bias is None else bias / 8**0.5
        arrays = jnp.unstack(qkv, axis=2)
        return jax.nn.dot_product_attention(*arrays, scaled, scale=core.scale_factor, is_causal=bias is None)[
            :, skipped:
        ]

    arguments = {}, normal(2, 7, 3, 3, 8), normal(2, 7 - skipped, 3, 8, seed=1)
    assert_close(step_of(ours)(*arguments), step_of(plain)(*arguments))


def test_dropout_is_unbiased_and_follows_its_key():
    q = normal(1, 6, 1, 8)
    core = modules.DotProductAttention(8, 1, attention_dropout=0.25, dropout_rng_name="noise")
    keys = jax.random.split(jax.random.key(0), 4000)
    samples = jax.jit(jax.vmap(lambda key: core.apply({}, q, q, q, rngs={"noise": key})))(keys)
    assert distance(samples.mean(0), core.apply({}, q, q, q, deterministic=True)) < 0.03
    assert np.mean(samples[:, 0, 0, 0, 0] == 0) == pytest.approx(0.25, abs=0.03)  # the first query sees one key


def test_drop_path_skips_whole_sequences():
    layer, x = modules.TransformerLayer(24, 40, 3, drop_path=0.5, **GPT), normal(400, 3, 24)
    y = jax.jit(layer.apply)(variables_of(layer, x), x, rngs={"dropout": jax.random.key(0)})
    is_same = np.asarray(y == x)
    assert (is_same.all((1, 2)) == is_same.any((1, 2))).all()
    assert is_same.mean() == pytest.approx(0.25, abs=0.07)


def test_dense_general_over_several_axes_is_flaxs():
    x, options = normal(3, 4, 5, 6), {"features": (2, 7), "axis": (1, -1)}
    ours, theirs = modules.DenseGeneral(**options), nn.DenseGeneral(**options)
    arguments = variables_of(theirs, x), x, normal(3, 5, 2, 7)
    assert_close(step_of(ours.apply)(*arguments), step_of(theirs.apply)(*arguments))


@pytest.mark.parametrize("name", ["delayed", "block"])
def test_an_activation_in_jax_gives_what_the_kernels_do(name):
    mlp = modules.LayerNormMLP(40, enable_layernorm=False, use_bias=True)
    with under(RECIPES[name]):
        arguments = variables_of(mlp, X), X, Y_GRAD
        assert_close(step_of(mlp.clone(activations=(nn.gelu,)).apply)(*arguments), step_of(mlp.apply)(*arguments))


def test_the_norms_output_is_returned_on_request():
    dense = modules.LayerNormDenseGeneral(5, return_layernorm_output=True, depth_scaling=2, layernorm_type="rmsnorm")
    p = variables_of(dense, X)["params"]
    normalized = p["scale"] * X / np.sqrt(np.square(X).mean(-1, keepdims=True) + 1e-6)
    assert_close(dense.apply({"params": p}, X), (normalized @ p["kernel"] / 2, normalized))
    assert dense.clone(return_layernorm_output=False).apply({"params": p}, X)[1] is None


def test_initial_weights_have_the_variance_of_their_fan_in():
    layer = modules.TransformerLayer(128, 256, 8, mlp_activations=("silu", "linear"), **GPT)
    p = nn.unbox(jax.jit(layer.init)(jax.random.key(0), normal(1, 2, 128)))["params"]
    q, k, v = np.moveaxis(p["attention"]["qkv"]["kernel"], 1, 0)
    fans = [1 / np.var(one) for one in (q, k, v, p["mlp"]["wi_kernel"], p["mlp"]["wo_kernel"])]
    assert fans == pytest.approx([128 * 16, 128, 128, 128, 256], rel=0.05)
    assert distance(k, v) > 1


@pytest.mark.parametrize("name", ["off", "block"])
def test_fp16_and_empty_inputs(name):
    dense = modules.DenseGeneral(5)
    variables = variables_of(dense, X)
    with under(RECIPES[name]):
        y, nothing = dense.apply(variables, X.astype(np.float16)), dense.apply(variables, X[:0])
    assert (y.dtype, nothing.shape) == (np.float16, (0, 7, 5))
    exact = X @ variables["params"]["kernel"] + variables["params"]["bias"]
    assert distance(y, exact) < (0.06 if RECIPES[name] else 1e-3)


Q = normal(2, 7, 3, 8)


@pytest.mark.parametrize(
    ("module", "inputs", "message"),
    [
        (modules.DenseGeneral(4), [np.ones((2, 3), np.int32)], "inputs is int32"),
        (modules.DenseGeneral(0), [X], "features is 0"),
        (modules.LayerNorm(layernorm_type="batch"), [X], "use 'layernorm' or 'rmsnorm'"),
        (modules.LayerNormDenseGeneral(4, axis=1), [X], "must be -1"),
        (modules.LayerNormMLP(activations="gelu"), [X], "use a sequence"),
        (modules.LayerNormMLP(activations=("clamped_silu", "linear")), [X], "an activation is 'clamped_silu'"),
        (modules.DotProductAttention(8, 3, qkv_layout="t3hd"), [Q], "qkv_layout is 't3hd'"),
        (modules.DotProductAttention(8, 3, 1), [Q, Q, Q], r"\(1, 8\) for the keys"),
        (modules.DotProductAttention(8, 3, attn_mask_type="padding"), [Q, Q, Q, HIDDEN[:, 0]], "must broadcast to"),
        (modules.DotProductAttention(8, 3, attn_bias_type="post_scale_bias"), [Q, Q, Q], "has no bias"),
        (modules.DotProductAttention(8, 3, context_parallel_axis="cp"), [Q, Q, Q], "no context parallelism"),
        (modules.DotProductAttention(8, 3, softmax_type="learnable"), [Q, Q, Q], "no attention sinks"),
        (modules.MultiHeadAttention(7, 3, enable_rotary_pos_emb=True), [X], "must be even"),
        (modules.MultiHeadAttention(8, 3, 2), [X], r"num_gqa_groups \(2\) does not divide"),
        (modules.TransformerLayer(32), [X], "last dimension must be 32"),
        (modules.TransformerLayer(24, layer_type=DECODER), [X], "encoded is a NoneType"),
    ],
)
def test_bad_arguments_are_named(module, inputs, message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        variables_of(module, *inputs)


def test_delayed_scaling_says_when_its_variables_do_not_fit():
    dense = modules.DenseGeneral(4)
    without = variables_of(dense, X)
    with under(DELAYED):
        short = variables_of(dense, X)
        with pytest.raises(ValueError, match="Call init under the same autocast"):
            dense.apply(without, X)
    with under(recipe.DelayedScaling()), pytest.raises(ValueError, match="amax_history_len is 1024"):
        dense.apply(short, X)
    with pytest.raises(TypeError, match="pass a recipe as"), te.autocast(DELAYED):
        pass


def run_without_pytorch(program, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python"), "JAX_PLATFORMS": "cpu"} | variables
    checked = f"{program}\nimport sys\nassert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", checked], env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_minigpt_learns_its_pattern_on_two_devices():
    program = (
        "import runpy, sys\nsys.argv[1:] = ['--small']\nrunpy.run_path('examples/minigpt_flax.py', None, '__main__')"
    )
    assert "The model learned the pattern." in run_without_pytorch(program, JAX_NUM_CPU_DEVICES="2")


@pytest.mark.parametrize("name", ["off", "delayed", "current", "block"])
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_minigpt_learns_its_pattern_on_a_gpu(device, name):
    program = f"import runpy, sys\nsys.argv[1:] = ['--small', '--recipe', '{name}']\n"
    program += "runpy.run_path('examples/minigpt_flax.py', None, '__main__')"
    output = run_without_pytorch(program, JAX_PLATFORMS=device, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    assert "The model learned the pattern." in output


def test_the_manuals_examples_run():
    program = "".join(blocks("docs/jax.md", "python"))
    run_without_pytorch(f"{program}assert losses[-1] < losses[0] / 2, losses", JAX_NUM_CPU_DEVICES="2")
