"""Norms, and GEMMs with or without one."""

from collections.abc import Iterable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from ..._structs import Kind
from .._kernels import run_layer
from .._layer import Layer, Norm, Projection
from ._arrays import as_rows, as_tuple, constrained, floats
from ._parameters import TRUNCATED_NORMAL, ZEROS, Adapter, Axes, Gemm, Initializer, declare_norm


def normalized(x: Array, norm: Norm | None, batch_axis: int = 0) -> Array:
    return x if norm is None else run_layer(Layer(Kind.NORM, (norm,)), x, batch_axis)


class Dense(NamedTuple):
    """The variables of a GEMM, and of the norm before it."""

    norm: Norm | None
    projection: Projection
    adapter: Adapter | None

    @property
    def norms(self) -> tuple[Norm, ...]:
        return () if self.norm is None else (self.norm,)

    def apart(self, x: Array, batch_axis: int = 0) -> tuple[Array, "Dense"]:
        """The norm's output, and what is left to run on it."""
        return normalized(x, self.norm, batch_axis), self._replace(norm=None)

    def __call__(self, x: Array, batch_axis: int = 0) -> Array:
        if self.adapter is None:
            y: Array = run_layer(Layer(Kind.LINEAR, self.norms, (self.projection,)), x, batch_axis)
            return y
        x, rest = self.apart(x, batch_axis)
        return rest._replace(adapter=None)(x, batch_axis) + self.adapter(x)


def check_last_axis(axis: int | Iterable[int], x: Array) -> None:
    if as_tuple(axis) not in ((-1,), (x.ndim - 1,)):
        raise ValueError(f"axis is {axis}, and must be -1 for a norm or an MLP")


class LayerNorm(nn.Module):
    """LayerNorm or RMSNorm over the last axis."""

    epsilon: float = 1e-6
    layernorm_type: str = "layernorm"
    zero_centered_gamma: bool = False
    scale_init: Initializer | None = None
    scale_axes: Axes = ("embed",)
    bias_init: Initializer = ZEROS
    bias_axes: Axes = ("embed",)
    dtype: DTypeLike = jnp.float32
    transpose_batch_sequence: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = floats("x", x)
        norm = declare_norm(self, x.shape[-1], self.bias_init, self.bias_axes)
        return normalized(x, norm, int(self.transpose_batch_sequence))


class DenseGeneral(nn.Module):
    """x · kernel + bias, summed over `axis`."""

    features: int | Iterable[int]
    kernel_init: Initializer | None = None
    kernel_axes: Axes = ()
    use_bias: bool = True
    bias_init: Initializer = ZEROS
    bias_axes: Axes = ()
    enable_low_rank_adaptation: bool = False
    low_rank_adaptation_dim: int = 32
    low_rank_adaptation_alpha: float | None = None
    axis: int | Iterable[int] = -1
    dtype: DTypeLike = jnp.float32
    input_axes: Axes = ()
    transpose_batch_sequence: bool = False

    @nn.compact
    def _declare(self, inputs: tuple[int, ...], has_scales: bool = True) -> Dense:
        gemm = Gemm(self, "", inputs, as_tuple(self.features), self.kernel_init or TRUNCATED_NORMAL)
        return Dense(None, gemm.projection(self.kernel_axes, self.bias_axes, has_scales), gemm.adapter())

    def __call__(self, inputs: Array) -> Array:
        x, sizes = as_rows(constrained(floats("inputs", inputs), self.input_axes), self.axis)
        y = self._declare(sizes)(x, int(self.transpose_batch_sequence))
        return y.reshape(*y.shape[:-1], *as_tuple(self.features))


class LayerNormDenseGeneral(nn.Module):
    """A norm and a DenseGeneral. It gives y, and the norm's output or None."""

    features: int | Iterable[int]
    enable_layernorm: bool = True
    layernorm_type: str = "layernorm"
    epsilon: float = 1e-6
    zero_centered_gamma: bool = False
    scale_init: Initializer | None = None
    scale_axes: Axes = ("embed",)
    ln_bias_init: Initializer = ZEROS
    ln_bias_axes: Axes = ("embed",)
    kernel_init: Initializer | None = None
    kernel_axes: Axes = ()
    use_bias: bool = False
    bias_init: Initializer = ZEROS
    bias_axes: Axes = ()
    return_layernorm_output: bool = False
    enable_low_rank_adaptation: bool = False
    low_rank_adaptation_dim: int = 32
    low_rank_adaptation_alpha: float | None = None
    axis: int | Iterable[int] = -1
    dtype: DTypeLike = jnp.float32
    layernorm_input_axes: Axes = None
    dot_input_axes: Axes = None
    depth_scaling: float | None = None
    transpose_batch_sequence: bool = False

    @nn.compact
    def _declare(self, inputs: tuple[int, ...]) -> Dense:
        norm = declare_norm(self, inputs[0], self.ln_bias_init, self.ln_bias_axes) if self.enable_layernorm else None
        gemm = Gemm(self, "", inputs, as_tuple(self.features), self.kernel_init or TRUNCATED_NORMAL)
        return Dense(norm, gemm.projection(self.kernel_axes, self.bias_axes), gemm.adapter())

    def __call__(self, inputs: Array) -> tuple[Array, Array | None]:
        inputs, batch_axis = floats("inputs", inputs), int(self.transpose_batch_sequence)
        if self.enable_layernorm:
            check_last_axis(self.axis, inputs)
        inputs = constrained(inputs, self.layernorm_input_axes if self.enable_layernorm else self.dot_input_axes)
        x, sizes = as_rows(inputs, self.axis)
        dense = self._declare(sizes)
        if self.return_layernorm_output and self.enable_layernorm:
            x, dense = dense.apart(x, batch_axis)
            inputs = x = constrained(x, self.dot_input_axes)
        y = dense(x, batch_axis).reshape(*x.shape[:-1], *as_tuple(self.features))
        y = y if self.depth_scaling is None else y / self.depth_scaling
        return y, inputs if self.return_layernorm_output else None
