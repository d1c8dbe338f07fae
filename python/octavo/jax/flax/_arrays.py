"""What the modules do to arrays between the kernels."""

import math
from collections.abc import Iterable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.linen.spmd import with_logical_constraint
from jax import Array
from jax.typing import ArrayLike

from ..._arguments import check_share
from ._parameters import Axes


def floats(name: str, x: ArrayLike | None, dims: int | None = None) -> Array:
    if not isinstance(x, Array | np.ndarray):
        raise TypeError(f"{name} is a {type(x).__name__}, and must be an array")
    array = jnp.asarray(x)
    if array.dtype not in (jnp.float32, jnp.bfloat16, jnp.float16):
        raise TypeError(f"{name} is {array.dtype}, and must be float32, bfloat16 or float16")
    if array.ndim == 0 or dims not in (None, array.ndim):
        raise ValueError(f"{name} has the shape {array.shape}, and must have {dims or 'one or more'} dimensions")
    return array


def as_tuple(sizes: int | Iterable[int]) -> tuple[int, ...]:
    return tuple(sizes) if isinstance(sizes, Iterable) else (sizes,)


def as_rows(x: Array, axis: int | Iterable[int]) -> tuple[Array, tuple[int, ...]]:
    """Joins these axes into the last. Also gives their sizes."""
    axes = as_tuple(axis)
    x = jnp.moveaxis(x, axes, tuple(range(-len(axes), 0)))
    sizes = x.shape[-len(axes) :]
    return x.reshape(*x.shape[: -len(axes)], math.prod(sizes)), sizes


def constrained(x: Array, axes: Axes) -> Array:
    result: Array = with_logical_constraint(x, tuple(axes)) if axes else x
    return result


def dropped(module: nn.Module, x: Array, rate: float, rng_name: str, shared_dims: Sequence[int] = ()) -> Array:
    """Dropout. Along `shared_dims` all values have one fate."""
    check_share("a dropout rate", rate)
    if rate in (0, 1):
        return jnp.zeros_like(x) if rate else x
    shape = list(x.shape)
    for dim in shared_dims:
        shape[dim] = 1
    return jnp.where(jax.random.bernoulli(module.make_rng(rng_name), 1 - rate, shape), x / (1 - rate), 0)
