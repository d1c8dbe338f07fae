"""A norm and the two GEMMs of an MLP."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from ..._arguments import check_choice, refuse
from ..._structs import Kind
from .._kernels import run_layer
from .._layer import Layer
from ._arrays import constrained, dropped, floats
from ._dense import Dense, check_last_axis
from ._parameters import TRUNCATED_NORMAL, ZEROS, Axes, Gemm, Initializer, declare_norm, side_by_side

Activation = str | Callable[[Array], Array]

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(jax.nn, name) for name in ("gelu", "relu", "silu", "swish", "sigmoid", "tanh", "elu", "softplus")},
    "linear": lambda x: x,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "squared_relu": lambda x: jnp.square(jax.nn.relu(x)),
}
_OF_KERNELS: dict[tuple[Activation, ...], str] = {("gelu",): "gelu", ("silu", "linear"): "swiglu"}


class LayerNormMLP(nn.Module):
    """Norm, GEMM, the product of the activations, GEMM. It gives y, and the norm's output or None."""

    intermediate_dim: int = 2048
    enable_layernorm: bool = True
    layernorm_type: str = "layernorm"
    epsilon: float = 1e-6
    zero_centered_gamma: bool = False
    scale_init: Initializer | None = None
    scale_axes: Axes = ("embed",)
    ln_bias_init: Initializer = ZEROS
    ln_bias_axes: Axes = ("embed",)
    kernel_init: Initializer | None = None
    kernel_axes_1: Axes = ("embed", "act", "mlp")
    kernel_axes_2: Axes = ("mlp", "embed")
    use_bias: bool = False
    bias_init: Initializer = ZEROS
    bias_axes_1: Axes = ("act", "mlp")
    bias_axes_2: Axes = ("embed",)
    return_layernorm_output: bool = False
    activations: Sequence[Activation] = ("gelu",)
    activation_params: None = None
    intermediate_dropout_rng_name: str = "dropout"
    intermediate_dropout_rate: float = 0.0
    intermediate_hidden_dropout_dims: Sequence[int] = ()
    enable_low_rank_adaptation: bool = False
    low_rank_adaptation_dim: int = 32
    low_rank_adaptation_alpha: float | None = None
    axis: int | Iterable[int] = -1
    dtype: DTypeLike = jnp.float32
    layernorm_input_axes: Axes = None
    dot_1_input_axes: Axes = None
    dot_2_input_axes: Axes = None
    ffn1_ckpt_name: str = "ffn1"
    ffn2_ckpt_name: str = "ffn2"
    transpose_batch_sequence: bool = False

    @nn.nowrap
    def _activations(self) -> tuple[Activation, ...]:
        refuse(activation_params=self.activation_params)
        if isinstance(self.activations, str) or not self.activations:
            raise ValueError(f"activations is {self.activations!r}; use a sequence, such as ('silu', 'linear')")
        chosen = tuple(one.lower() if isinstance(one, str) else one for one in self.activations)
        for one in chosen:
            if not callable(one):
                check_choice("an activation", one, _FUNCTIONS)
        return chosen[::-1] if chosen[0] == "linear" else chosen  # as in Transformer Engine, the gate comes first

    @nn.compact
    def _declare(self, inputs: tuple[int, ...]) -> tuple[Dense, Dense]:
        norm = declare_norm(self, inputs[0], self.ln_bias_init, self.ln_bias_axes) if self.enable_layernorm else None
        init, parts = self.kernel_init or TRUNCATED_NORMAL, len(self._activations())
        up = Gemm(self, "wi_", inputs, (parts, self.intermediate_dim), side_by_side([init] * parts))
        down = Gemm(self, "wo_", (self.intermediate_dim,), inputs[-1:], init)
        return (
            Dense(norm, up.projection(self.kernel_axes_1, self.bias_axes_1), up.adapter()),
            Dense(None, down.projection(self.kernel_axes_2, self.bias_axes_2), down.adapter()),
        )

    @nn.nowrap
    def _as_layer(self, up: Dense, down: Dense, deterministic: bool) -> Layer | None:
        """None if the kernels cannot run all of it as one."""
        activation = _OF_KERNELS.get(self._activations())
        if activation is None or up.adapter or (self.intermediate_dropout_rate and not deterministic):
            return None
        return Layer(Kind.MLP, up.norms, (up.projection, down.projection), activation)

    def __call__(self, inputs: Array, deterministic: bool = False) -> tuple[Array, Array | None]:
        inputs, batch_axis = floats("inputs", inputs), int(self.transpose_batch_sequence)
        check_last_axis(self.axis, inputs)
        x = constrained(inputs, self.layernorm_input_axes if self.enable_layernorm else self.dot_1_input_axes)
        up, down = self._declare(x.shape[-1:])
        if self.return_layernorm_output:
            x, up = up.apart(x, batch_axis)
            x = constrained(x, self.dot_1_input_axes)
        if layer := self._as_layer(up, down, deterministic):
            y = run_layer(layer, x, batch_axis)
        else:
            y = down(
                self._activated(checkpoint_name(up(x, batch_axis), self.ffn1_ckpt_name), deterministic), batch_axis
            )
        return checkpoint_name(y, self.ffn2_ckpt_name), x if self.return_layernorm_output else None

    @nn.nowrap
    def _activated(self, x: Array, deterministic: bool) -> Array:
        functions = [_FUNCTIONS[one] if isinstance(one, str) else one for one in self._activations()]
        parts = jnp.split(x, len(functions), -1)
        x = functools.reduce(operator.mul, (function(part) for function, part in zip(functions, parts, strict=True)))
        rate = 0 if deterministic else self.intermediate_dropout_rate
        x = dropped(self, x, rate, self.intermediate_dropout_rng_name, self.intermediate_hidden_dropout_dims)
        return constrained(x, self.dot_2_input_axes)
