"""Trains a small GPT made of `octavo.jax.flax` layers in FP8, on all of JAX's devices.

    python3 examples/minigpt_flax.py                  # on GPUs
    python3 examples/minigpt_flax.py --small          # anywhere, in seconds
    python3 examples/minigpt_flax.py --recipe off     # in BF16

Each row counts through the tokens by a stride of its own, so a model must read two tokens to know the next.
"""

import argparse
import functools
import statistics
import time
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import octavo.jax as te
from octavo.common.recipe import DelayedScaling, Float8BlockScaling, Float8CurrentScaling

RECIPES = {
    "delayed": DelayedScaling(amax_history_len=16),
    "current": Float8CurrentScaling(),
    "block": Float8BlockScaling(),
    "off": None,
}
STRIDES = (1, 5, 7)
PROMPT = 8


@dataclass(frozen=True)
class Shape:
    layers: int = 4
    hidden_size: int = 768
    heads: int = 12
    tokens: int = 96
    sequence: int = 256
    rows: int = 16
    steps: int = 400
    rate: float = 5e-4


SMALL = Shape(layers=2, hidden_size=64, heads=4, tokens=16, sequence=16, steps=150, rate=3e-3)


class MiniGpt(nn.Module):
    shape: Shape

    @nn.compact
    def __call__(self, ids: Array) -> Array:
        shape = self.shape
        x = nn.Embed(shape.tokens, shape.hidden_size, dtype=jnp.bfloat16)(ids)  # the layers compute in x's dtype
        for _ in range(shape.layers):
            x = te.flax.TransformerLayer(
                shape.hidden_size,
                4 * shape.hidden_size,
                shape.heads,
                hidden_dropout=0,
                attention_dropout=0,
                enable_relative_embedding=False,
                enable_rotary_pos_emb=True,
            )(x)
        return nn.Dense(shape.tokens, use_bias=False)(te.flax.LayerNorm()(x))


def counting_rows(shape: Shape, seed: int) -> Array:
    """A batch, divided among the devices."""
    random = np.random.default_rng(seed)
    starts, strides = random.integers(shape.tokens, size=(shape.rows, 1)), random.choice(STRIDES, (shape.rows, 1))
    rows: Array = jax.device_put((starts + strides * np.arange(shape.sequence + 1)) % shape.tokens, jax.P("data"))
    return rows


def train(model: MiniGpt) -> Any:
    shape = model.shape
    schedule = optax.warmup_cosine_decay_schedule(0, shape.rate, 30, shape.steps)
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule, b2=0.95))

    def loss_of(variables: Any, rows: Array) -> Any:
        logits = model.apply(variables, rows[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, rows[:, 1:]).mean()

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(variables: Any, moments: Any, rows: Array) -> Any:
        loss, grads = jax.value_and_grad(loss_of)(variables, rows)
        updates, moments = optimizer.update(grads["params"], moments, variables["params"])
        # In place of the delayed scales' gradient, `grads` has their next value.
        return grads | {"params": optax.apply_updates(variables["params"], updates)}, moments, loss

    variables = nn.unbox(jax.jit(model.init)(jax.random.key(0), counting_rows(shape, 0)))
    moments, seconds = jax.jit(optimizer.init)(variables["params"]), []
    for index in range(shape.steps):
        rows, start = counting_rows(shape, index), time.perf_counter()
        variables, moments, loss = jax.block_until_ready(step(variables, moments, rows))
        seconds.append(time.perf_counter() - start)
    print(f"{statistics.median(seconds) * 1e3:.2f} ms a step, and a last loss of {loss:.3f}")
    return variables


@functools.partial(jax.jit, static_argnums=0)
def share_generated_right(model: MiniGpt, variables: Any, rows: Array) -> Array:
    def extend(length: Array, ids: Array) -> Array:
        """Later tokens change no earlier one, so one shape serves all lengths."""
        return ids.at[:, length].set(jnp.argmax(jnp.asarray(model.apply(variables, ids))[:, length - 1], -1))

    ids = jax.lax.fori_loop(PROMPT, rows.shape[1], extend, rows.at[:, PROMPT:].set(0))
    return jnp.mean((ids == rows)[:, PROMPT:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recipe", choices=RECIPES, default="delayed")
    parser.add_argument("--small", action="store_true", help="a model that a CPU trains in seconds")
    options = parser.parse_args()

    model, recipe = MiniGpt(SMALL if options.small else Shape()), RECIPES[options.recipe]
    if jax.default_backend() == "cpu" and not options.small:
        print("On a CPU this takes hours; --small takes seconds.", flush=True)
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (jax.sharding.AxisType.Auto,))
    with jax.set_mesh(mesh), te.autocast(enabled=recipe is not None, recipe=recipe):
        right = share_generated_right(model, train(model), counting_rows(model.shape, model.shape.steps)[:, :-1])
    print(f"It generates {right:.1%} of the tokens right.")
    if right < 0.95:
        raise SystemExit("The model did not learn the pattern.")
    print("The model learned the pattern.")


if __name__ == "__main__":
    main()
