"""Describes a layer's forward or backward pass as a LayerCall, and runs it."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from .._structs import (
    ACTIVATIONS,
    ANY_ADDRESS,
    BF16,
    E4M3,
    E5M2,
    F32,
    NORMS,
    AttentionViews,
    Casts,
    Kind,
    LayerCall,
    LinearViews,
    NormViews,
    Scaling,
    padded,
)
from ..common.recipe import Format
from ._ffi import Call, Field
from ._layer import CausalHeads, Layer, Norm, Projection
from ._rotary import rotary_table
from ._scales import GRAD, INPUT, ROW_BYTES, WEIGHT

DTYPES = {np.dtype(jnp.float32): F32, np.dtype(jnp.bfloat16): BF16}


@jax.tree_util.register_static
@dataclass(frozen=True)
class Needs:
    """Which gradients a backward pass computes, beyond those of the vectors."""

    x: bool
    kernels: tuple[bool, ...]


class Forward(NamedTuple):
    y: Array
    saved: Array  # bytes, in an order that only the C++ layer knows
    tables: Array | None  # [GEMMs, 3, 4], with the scales that were used and the amaxes that were seen


class Backward(NamedTuple):
    x: Array | None
    norms: list[tuple[Array, Array | None]]  # the gain's gradient and the bias's
    projections: list[tuple[Array | None, Array | None]]  # the kernel's and the bias's
    tables: Array | None


def _ready(array: Array | None, dtype: DTypeLike) -> Array | None:
    """With padded columns."""
    if array is None:
        return None
    cols = array.shape[-1]
    return jnp.pad(array.astype(dtype), [*[(0, 0)] * (array.ndim - 1), (0, padded(cols) - cols)])


class _Pass:
    """What both directions tell the C++ layer. They must agree on it, since it decides the layout of `saved`."""

    def __init__(self, layer: Layer, x: Array, tables: Array | None, needs: Needs | None, scaling: Scaling) -> None:
        self.layer, self.x, self.needs = layer, x, needs
        self.is_fp8 = layer.casting is not None
        self.has_x_grad = needs is not None and (needs.x or layer.kind != Kind.LINEAR or bool(layer.norms))
        cols = x.shape[-1]
        struct = self.struct = LayerCall(math.prod(x.shape[:-1]), cols, layer.y_cols(cols), dtype=DTYPES[x.dtype])
        struct.kind, struct.activation = layer.kind, ACTIVATIONS[layer.activation]
        struct.for_backward, struct.scaling = needs is not None, scaling
        self.call = Call(struct)
        if casting := layer.casting:
            struct.casts, struct.margin = Casts.BLOCKS if casting.has_blocks else Casts.TENSORS, casting.margin
            struct.grad_format = E5M2 if casting.formats is Format.HYBRID else E4M3
            struct.fast_forward, struct.fast_input_grad, struct.fast_weight_grad = casting.fast_sums
        if tables is not None:
            self.call.update("tables", tables)
        for norm, of_norm in zip(layer.norms, struct.norms, strict=False):
            self._describe_norm(norm, of_norm)
        for index, projection in enumerate(layer.projections):
            self._describe_linear(index, projection, has_tables=tables is not None)
        if layer.heads:
            self._describe_heads(layer.heads, struct.attention)

    def read_rows(self, name: str, array: Array) -> None:
        self.call.read((self.struct, name), _ready(array, self.x.dtype))

    def write_rows(self, name: str, cols: int) -> None:
        self.call.write((self.struct, name), name, (*self.x.shape[:-1], padded(cols)), self.x.dtype)

    def read_weight(self, projection: Projection, views: LinearViews) -> None:
        dtype = _exact_dtype(projection.kernel, jnp.bfloat16) if self.is_fp8 else self.x.dtype
        views.weight_dtype = DTYPES[np.dtype(dtype)]
        self.call.read((views, "weight"), _ready(projection.kernel.T, dtype))

    def _describe_norm(self, norm: Norm, views: NormViews) -> None:
        # The fast kernels want x's type. BF16 would lose a small gain that is added to one.
        dtype = np.dtype(jnp.float32) if norm.is_zero_centered else self.x.dtype
        gain = norm.gain.astype(dtype) + 1 if norm.is_zero_centered else norm.gain
        views.kind, views.dtype = NORMS["RMSNorm" if norm.bias is None else "LayerNorm"], DTYPES[dtype]
        views.epsilon, views.gain_grad, views.bias_grad = norm.epsilon, -1, -1
        self.call.read((views, "gain"), _ready(gain, dtype))
        self.call.read((views, "bias"), _ready(norm.bias, dtype))

    def _describe_linear(self, index: int, projection: Projection, has_tables: bool) -> None:
        views = self.struct.linears[index]
        views.inputs, views.outputs = projection.kernel.shape
        views.weight_grad = ANY_ADDRESS if self.needs and self.needs.kernels[index] else None
        views.weight_grad_dtype = DTYPES[_exact_dtype(projection.kernel, self.x.dtype)]
        views.bias_grad, views.saves_transposed = -1, self.is_fp8 and self.has_x_grad
        if has_tables:
            for name, row in (("input_scale", INPUT), ("weight_scale", WEIGHT), ("grad_scale", GRAD)):
                self.call.point((views, name), "tables", ROW_BYTES * (3 * index + row))

    def _describe_heads(self, heads: CausalHeads, views: AttentionViews) -> None:
        views.queries, views.keys, views.size, views.window = heads.queries, heads.keys, heads.size, heads.window
        views.count, views.longest = batch, length = self.x.shape[:2]
        if heads.rotary:
            positions, views.rotary_positions = jnp.arange(length, dtype=jnp.int32), length
            self.call.read((views, "rotary_table"), rotary_table(heads.rotary, positions, heads.size))
            self.call.read((views, "positions"), jnp.tile(positions, batch))


def _exact_dtype(kernel: Array, preferred: DTypeLike) -> np.dtype[np.generic]:
    """The narrowest that the kernels have which loses nothing."""
    return kernel.dtype if kernel.dtype == preferred else np.dtype(jnp.float32)


@functools.partial(jax.jit, static_argnames="scaling")
def forward(layer: Layer, x: Array, tables: Array | None, needs: Needs | None, scaling: Scaling) -> Forward:
    """Without `needs`, no backward pass can follow."""
    one = _Pass(layer, x, tables, needs, scaling)
    struct, call = one.struct, one.call
    one.read_rows("x", x)
    one.write_rows("y", struct.y_cols)
    for projection, views in zip(layer.projections, struct.linears, strict=False):
        one.read_weight(projection, views)
        call.read((views, "bias"), _ready(projection.bias, x.dtype))
    call.measure()
    call.write((struct, "saved"), "saved", (max(struct.saved_bytes, 1),), jnp.uint8)
    results = call.run()
    return Forward(results["y"][..., : struct.y_cols], results["saved"], results.get("tables"))


@functools.partial(jax.jit, static_argnames="scaling")
def backward(layer: Layer, x: Array, done: Forward, y_grad: Array, needs: Needs, scaling: Scaling) -> Backward:
    """What this does not read of its arguments, JAX does not keep from the forward pass."""
    one = _Pass(layer, x, done.tables, needs, scaling)
    struct, call = one.struct, one.call
    struct.x, struct.saved_bytes = ANY_ADDRESS, done.saved.size
    if layer.norms or not layer.projections or (not one.is_fp8 and needs.kernels[0]):
        one.read_rows("x", x)
    if layer.kind == Kind.CORE_ATTENTION:
        one.read_rows("y", done.y)
    call.read((struct, "saved"), done.saved)
    one.read_rows("y_grad", y_grad)
    if one.has_x_grad:
        one.write_rows("x_grad", struct.x_cols)
    for index, (projection, views) in enumerate(zip(layer.projections, struct.linears, strict=False)):
        if not one.is_fp8:
            one.read_weight(projection, views)
        if needs.kernels[index]:
            shape = views.outputs, padded(views.inputs)
            call.write((views, "weight_grad"), index, shape, _exact_dtype(projection.kernel, x.dtype))

    def place(field: Field, vector: Array | None) -> slice | None:
        """Among the gradients of the gains and the biases, which share one buffer."""
        if vector is None:
            return None
        start = struct.vector_grads_size
        setattr(*field, start)
        struct.vector_grads_size += padded(vector.size)
        return slice(start, start + vector.size)

    of_norms = [
        (place((views, "gain_grad"), norm.gain), place((views, "bias_grad"), norm.bias))
        for norm, views in zip(layer.norms, struct.norms, strict=False)
    ]
    of_biases = [
        place((views, "bias_grad"), of.bias) for of, views in zip(layer.projections, struct.linears, strict=False)
    ]
    if struct.vector_grads_size:
        struct.vector_grads_dtype = F32
        call.write((struct, "vector_grads"), "vectors", (struct.vector_grads_size,), jnp.float32)

    results = call.run()
    norms, biases = jax.tree.map(lambda part: results["vectors"][part], (of_norms, of_biases))
    kernels = [
        results[index][:, : projection.kernel.shape[0]].T if index in results else None
        for index, projection in enumerate(layer.projections)
    ]
    x_grad = results["x_grad"][..., : struct.x_cols] if one.has_x_grad else None
    return Backward(x_grad, norms, list(zip(kernels, biases, strict=True)), results.get("tables"))
