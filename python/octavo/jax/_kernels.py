"""The C++ layers as one differentiable function."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import custom_vjp_primal_tree_values, zero_from_primal

from .._structs import Ability, Scaling
from . import _passes, _scales
from ._ffi import require, varying, varying_axes
from ._layer import Layer, Projection
from ._passes import DTYPES, Forward, Needs
from .sharding import on_shards

Result = TypeVar("Result")


class _Delayed(NamedTuple):
    """Of each GEMM, before the pass."""

    tables: Array
    histories: Array


class _Kept(NamedTuple):
    layer: Layer
    x: Array
    done: Forward
    delayed: _Delayed | None
    # An empty array with the Needs in its shape. Under jit, JAX remembers the structure of only the latest _Kept, so a
    # static field would reach the backward pass of a function that was differentiated in other arguments.
    needs: Array


def _scaled(run: Callable[..., Result], delayed: _Delayed | None, rows: slice) -> Result:
    """Runs a pass that is the first to cast these rows of the tables."""
    if delayed is None:
        return run(scaling=Scaling.CURRENT)
    branches = (functools.partial(run, scaling=scaling) for scaling in (Scaling.RECORD, Scaling.CALIBRATE))
    result: Result = jax.lax.cond(_scales.has_history(delayed.histories, rows), *branches)
    return result


def _forward(layer: Layer, x: Array, needs: Needs | None) -> tuple[Forward, _Delayed | None]:
    casting, tables, delayed = layer.casting, None, None
    if casting and casting.history:
        states = [_scales.advanced(one.scales, casting) for one in layer.projections if one.scales]
        delayed = _Delayed(*map(jnp.stack, zip(*states, strict=True)))
        tables = delayed.tables
    elif casting and not casting.has_blocks:
        tables = jnp.stack([_scales.fresh_table(casting)] * len(layer.projections))
    run = functools.partial(_passes.forward, layer, x, tables, needs)
    return _scaled(run, delayed, slice(_scales.GRAD)), delayed


@jax.custom_vjp
def _run(layer: Layer, x: Array) -> Array:
    return _forward(layer, x, None)[0].y


def _run_and_keep(primals: Any, primal_x: Any) -> tuple[Array, _Kept]:
    needs = Needs(primal_x.perturbed, tuple(one.kernel.perturbed for one in primals.projections))
    layer, x = custom_vjp_primal_tree_values((primals, primal_x))
    done, delayed = _forward(layer, x, needs)
    return done.y, _Kept(layer, x, done, delayed, jnp.zeros((0, *map(int, (needs.x, *needs.kernels)))))


def _gradients(kept: _Kept, y_grad: Any) -> tuple[Layer, Array | None]:
    layer, x, done, delayed, _ = kept
    needs_x, *needs_kernels = map(bool, kept.needs.shape[1:])
    needs = Needs(needs_x, tuple(needs_kernels))
    if isinstance(y_grad, jax.custom_derivatives.SymbolicZero):
        y_grad = jnp.zeros_like(done.y)
    run = functools.partial(_passes.backward, layer, x, done, y_grad, needs)
    grads = _scaled(run, delayed, slice(_scales.GRAD, None))

    def like(grad: Array | None, primal: Array | None) -> Any:
        if primal is None:
            return None
        return zero_from_primal(primal, symbolic_zeros=True) if grad is None else grad.astype(primal.dtype)

    def state(index: int) -> Any:
        if delayed is None or grads.tables is None:
            return None
        return _scales.next_state(delayed.tables[index], delayed.histories[index], grads.tables[index])

    norms = [
        replace(norm, gain=like(gain, norm.gain), bias=like(bias, norm.bias))
        for norm, (gain, bias) in zip(layer.norms, grads.norms, strict=True)
    ]
    projections = [
        Projection(like(kernel, one.kernel), like(bias, one.bias), state(index))
        for index, (one, (kernel, bias)) in enumerate(zip(layer.projections, grads.projections, strict=True))
    ]
    return replace(layer, norms=tuple(norms), projections=tuple(projections)), grads.x


_run.defvjp(_run_and_keep, _gradients, symbolic_zeros=True)


def _run_on_shard(layer: Layer, x: Array) -> Array:
    """Within a shard_map, the gradients of shared parameters are summed. The scales' amaxes must not be."""
    vary = functools.partial(varying, axes=varying_axes((layer, x)))
    projections = [
        replace(jax.tree.map(vary, replace(one, scales=None)), scales=one.scales) for one in layer.projections
    ]
    layer = replace(layer, norms=jax.tree.map(vary, layer.norms), projections=tuple(projections))
    return _run(layer, vary(x))


@functools.partial(jax.jit, static_argnames="batch_axis")
def run_layer(layer: Layer, x: Array, batch_axis: int = 0) -> Array:
    """Gives x's dtype. The kernels have no FP16: it is computed in BF16 under FP8, and otherwise in FP32."""
    if x.size == 0:
        return jnp.zeros((*x.shape[:-1], layer.y_cols(x.shape[-1])), x.dtype)
    casting = layer.casting if layer.projections else None
    require(Ability.KERNELS if casting is None else Ability.BLOCKS if casting.has_blocks else Ability.FP8)
    dtype = x.dtype if x.dtype in DTYPES else jnp.bfloat16 if casting else jnp.float32
    return on_shards(_run_on_shard, replace(layer, casting=casting), x.astype(dtype), batch_axis).astype(x.dtype)
