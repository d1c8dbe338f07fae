"""Declares the variables of norms and GEMMs, under Transformer Engine's names and shapes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import FrozenDict
from jax import Array
from jax.typing import DTypeLike

from ..._arguments import check_choice, check_count
from .._autocast import current_casting
from .._layer import Norm, Projection, ScaleState
from .._scales import new_state

NVTE_FP8_COLLECTION_NAME = "fp8_metas"

Initializer = Callable[..., Array]  # of a key, a shape and a dtype
Axes = Sequence[str | None] | None  # logical
Collections = TypeVar("Collections", bound=Mapping[str, Any])

TRUNCATED_NORMAL = nn.initializers.variance_scaling(1.0, "fan_in", "truncated_normal")
ZEROS: Initializer = nn.initializers.zeros_init()


def update_collections(new: Mapping[str, Any], original: Collections) -> Collections:
    """`original`, with the collections of `new` in place of its own."""
    merged = {**original, **new}
    return cast(Collections, FrozenDict(merged) if isinstance(original, FrozenDict) else merged)


def parameter(
    module: nn.Module, name: str, init: Initializer, shape: Sequence[int], dtype: DTypeLike, axes: Axes = None
) -> Array:
    boxed = nn.with_logical_partitioning(init, tuple(axes)) if axes else init
    return cast(Array, module.param(name, boxed, tuple(shape), dtype))


def declare_norm(module: Any, cols: int, bias_init: Initializer, bias_axes: Axes) -> Norm:
    """The module has LayerNorm's other fields."""
    kind = module.layernorm_type.lower().replace("_", "").replace("-", "")
    check_choice("layernorm_type", kind, ("layernorm", "rmsnorm"))
    gain_init = module.scale_init or (ZEROS if module.zero_centered_gamma else nn.initializers.ones_init())
    gain = parameter(module, "scale", gain_init, (cols,), module.dtype, module.scale_axes)
    bias = parameter(module, "ln_bias", bias_init, (cols,), module.dtype, bias_axes) if kind == "layernorm" else None
    return Norm(gain, bias, float(module.epsilon), bool(module.zero_centered_gamma))


def declare_scales(module: nn.Module, name: str) -> ScaleState | None:
    casting = current_casting()
    if casting is None or not casting.history:
        return None
    if not module.has_variable(NVTE_FP8_COLLECTION_NAME, name) and not (
        module.is_initializing() and module.is_mutable_collection(NVTE_FP8_COLLECTION_NAME)
    ):
        raise ValueError(
            f"DelayedScaling keeps its state in the collection {NVTE_FP8_COLLECTION_NAME!r}, which has none for "
            f"/{'/'.join(module.path)}. Call init under the same autocast, pass that collection to apply, and name it "
            "in the variable_axes of any nn.scan or nn.vmap"
        )
    state: ScaleState = module.variable(NVTE_FP8_COLLECTION_NAME, name, new_state, casting).value
    if state["amax_history"].shape != (3, casting.history):
        raise ValueError(
            f"the amax history of /{'/'.join(module.path)} has the shape {state['amax_history'].shape}, and "
            f"amax_history_len is {casting.history}; call init under this recipe"
        )
    return {field: jnp.asarray(array, jnp.float32) for field, array in state.items()}  # it may be cast with the weights


def side_by_side(inits: Sequence[Initializer]) -> Initializer:
    """For a matrix whose equal parts are each a matrix of their own."""

    def init(key: Array, shape: tuple[int, int], dtype: DTypeLike) -> Array:
        keys, part = jax.random.split(key, len(inits)), (shape[0], shape[1] // len(inits))
        return jnp.concatenate([one(own, part, dtype) for one, own in zip(inits, keys, strict=True)], 1)

    return init


@dataclass(frozen=True)
class Adapter:
    """LoRA, with a pair of matrices for each part of a fused kernel."""

    down: Array  # [inputs, parts, rank]
    up: Array  # [parts, rank, outputs of a part]
    factor: float

    def __call__(self, x: Array) -> Array:
        narrow = jnp.einsum("...i,ipr->...pr", x, self.down.astype(x.dtype))
        wide = jnp.einsum("...pr,pro->...po", narrow, self.up.astype(x.dtype))
        return self.factor * wide.reshape(*x.shape[:-1], math.prod(wide.shape[-2:]))


@dataclass(frozen=True)
class Gemm:
    """The variables of one, for a module that has DenseGeneral's other fields."""

    module: Any
    prefix: str  # of their names
    inputs: tuple[int, ...]
    features: tuple[int, ...]
    kernel_init: Initializer

    def projection(self, kernel_axes: Axes, bias_axes: Axes, has_scales: bool = True) -> Projection:
        module, bias = self.module, None
        for size in self.features:
            check_count("the number of features", size)
        kernel = self._matrix("kernel", self.features, kernel_axes)
        if module.use_bias:
            bias = parameter(module, f"{self.prefix}bias", module.bias_init, self.features, module.dtype, bias_axes)
        scales = declare_scales(module, f"{self.prefix}scaling") if has_scales else None
        return Projection(kernel, None if bias is None else bias.reshape(-1), scales)

    def adapter(self) -> Adapter | None:
        module, (*parts, outputs) = self.module, self.features
        if not module.enable_low_rank_adaptation:
            return None
        rank, alpha = module.low_rank_adaptation_dim, module.low_rank_adaptation_alpha
        check_count("low_rank_adaptation_dim", rank)
        down = self._matrix("lora_a_kernel", (*parts, rank), None)
        up = parameter(module, f"{self.prefix}lora_b_kernel", ZEROS, (*parts, rank, outputs), module.dtype)
        factor = 1.0 if alpha is None else alpha / rank
        return Adapter(down.reshape(len(down), -1, rank), up.reshape(-1, rank, outputs), factor)

    def _matrix(self, name: str, features: tuple[int, ...], axes: Axes) -> Array:
        """An initializer sees it as a matrix, so that its fan-in is right."""
        flat = math.prod(self.inputs), math.prod(features)

        def init(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
            return self.kernel_init(key, flat, dtype).reshape(shape)

        shape = self.inputs + features
        return parameter(self.module, self.prefix + name, init, shape, self.module.dtype, axes).reshape(flat)
