"""A micro-batch's forward and backward pass through a preset's layers: plain Flax in BF16, and `octavo.jax` in FP8.

PYTHONPATH=python python3 bench/flax_layers.py SHAPE [--repeats 10]

The plain layers have fused projections and, on a GPU, cuDNN's attention. It prints JSON for each.
"""

import argparse
import functools
import json
import timeit
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

import octavo.jax as te
from model_shapes import Shape
from octavo.common.recipe import DelayedScaling
from training_step import PRESETS, Step

BF16: dict[str, Any] = {"dtype": jnp.bfloat16, "param_dtype": jnp.bfloat16}


def rotated(x: Array) -> Array:
    """Of [rows, length, heads, head size]."""
    half = x.shape[-1] // 2
    angles = jnp.arange(x.shape[1])[:, None, None] * 10_000 ** (-jnp.arange(half) / half)
    first, second = jnp.split(x, 2, -1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1).astype(x.dtype)


class PlainLayer(nn.Module):
    shape: Shape

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape, dense = self.shape, functools.partial(nn.DenseGeneral, use_bias=False, **BF16)
        heads = dense(features=(shape.heads + 2 * shape.kv_heads, shape.head_size))(nn.RMSNorm(**BF16)(x))
        queries, keys, values = jnp.split(heads, [shape.heads, shape.heads + shape.kv_heads], 2)
        mixed = jax.nn.dot_product_attention(
            rotated(queries),
            rotated(keys),
            values,
            is_causal=True,
            implementation="cudnn" if jax.default_backend() == "gpu" else "xla",
        )
        x += dense(features=shape.hidden_size, axis=(-2, -1))(mixed)
        gate, up = jnp.split(dense(features=2 * shape.mlp)(nn.RMSNorm(**BF16)(x)), 2, -1)
        return x + dense(features=shape.hidden_size)(nn.silu(gate) * up)


def octavo_layer(shape: Shape) -> nn.Module:
    return te.flax.TransformerLayer(
        shape.hidden_size,
        shape.mlp,
        shape.heads,
        shape.kv_heads,
        "rmsnorm",
        hidden_dropout=0,
        attention_dropout=0,
        mlp_activations=("silu", "linear"),
        enable_relative_embedding=False,
        enable_rotary_pos_emb=True,
        rotary_pos_emb_group_method="alternate",
        scale_attn_logits=True,
        dtype=jnp.bfloat16,
    )


def seconds_a_pass(step: Step, layers: list[Any], repeats: int) -> float:
    model = nn.Sequential(layers)
    x = jax.random.normal(jax.random.key(0), (step.rows, step.length, step.shape.hidden_size), jnp.bfloat16)
    variables = nn.unbox(jax.jit(model.init)(jax.random.key(1), x))
    gradient = jax.jit(jax.grad(lambda own, x: jnp.mean(jnp.asarray(model.apply(own, x), jnp.float32) ** 2), (0, 1)))
    for _ in range(2):  # delayed scales calibrate in the first, and come back as their gradient
        variables = gradient(variables, x)[0] | {"params": variables["params"]}
    jax.block_until_ready(variables)
    return timeit.timeit(lambda: jax.block_until_ready(gradient(variables, x)), number=repeats) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=PRESETS)
    parser.add_argument("--repeats", type=int, default=10)
    options = parser.parse_args()
    step = PRESETS[options.shape]
    for name, make in (("flax", PlainLayer), ("octavo", octavo_layer)):
        with te.autocast(enabled=name == "octavo", recipe=DelayedScaling(amax_history_len=16)):
            seconds = seconds_a_pass(step, [make(step.shape) for _ in range(step.shape.layers)], options.repeats)
        print(json.dumps({"layers": name, "pass_ms": seconds * 1e3}))


if __name__ == "__main__":
    main()
