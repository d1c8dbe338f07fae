"""Rotary positions."""

import jax.numpy as jnp
from jax import Array

from ._layer import Rotary


def rotary_table(rotary: Rotary, positions: Array, size: int) -> Array:
    """FP32 [positions, size]: the cosines, and then the sines."""
    exponents = jnp.arange(0, size, 2, dtype=jnp.float32) / size
    angles = positions.astype(jnp.float32)[:, None] / (
        rotary.shortest * (rotary.longest / rotary.shortest) ** exponents
    )
    return jnp.concatenate((jnp.cos(angles), jnp.sin(angles)), -1)


def rotated(x: Array, rotary: Rotary, first_position: Array | int) -> Array:
    """Of [batch, length, heads, size]."""
    table = rotary_table(rotary, first_position + jnp.arange(x.shape[1]), x.shape[-1])
    (cosines, sines), (low, high) = jnp.split(table[:, None], 2, -1), jnp.split(x, 2, -1)
    return jnp.concatenate((low * cosines - high * sines, high * cosines + low * sines), -1).astype(x.dtype)


def neighbours_apart(x: Array, size: int) -> Array:
    """Reorders each head along the last axis, so that the columns 2i and 2i + 1 become i and i + size / 2.

    If the queries and the keys are both reordered, the scores do not change.
    """
    return x.reshape(*x.shape[:-1], -1, size // 2, 2).swapaxes(-1, -2).reshape(x.shape)
