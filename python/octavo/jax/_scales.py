"""The scales of one GEMM's input, weight and gradient, and what delayed scaling keeps of them between steps.

A backward pass can return nothing but gradients, so the next state travels as the gradient of this one. JAX adds up the
gradients of a variable that is used several times. So a state holds that count, and a step's amaxes join the history
only in the next step: by then they are a sum, which is never below the largest of them.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._structs import AMAX_RULES, F32, UpdateScales
from ._autocast import Casting
from ._ffi import Call, varying_axes
from ._layer import ScaleState

# A table is FP32 [3, 4], with a C++ Scale for each tensor.
INPUT, WEIGHT, GRAD = range(3)
_MULTIPLIER, _AMAX = 1, 2
ROW_BYTES = 16


def new_state(casting: Casting) -> ScaleState:
    """All zeros, as is the gradient of a layer that did not run."""
    shapes = {"scale": (3,), "amax": (3,), "amax_history": (3, casting.history), "calls": ()}
    return {name: jnp.zeros(shape, jnp.float32) for name, shape in shapes.items()}


def _table(casting: Casting, multipliers: Array, amaxes: Array) -> Array:
    limits = casting.formats.value
    largest = np.array([limits.max_fwd, limits.max_fwd, limits.max_bwd], np.float32)
    return jnp.stack((1 / multipliers, multipliers, amaxes, largest), 1)


def fresh_table(casting: Casting) -> Array:
    return _table(casting, jnp.ones(3, jnp.float32), jnp.zeros(3, jnp.float32))


def advanced(state: ScaleState, casting: Casting) -> tuple[Array, Array]:
    """The table and the history for this step, once the last step's amaxes have joined it."""
    calls = jnp.where(state["calls"] > 0, state["calls"], 1)
    multipliers = jnp.where(state["scale"] > 0, jnp.minimum(state["scale"] / calls, np.finfo(np.float32).max), 1)
    length = casting.history
    struct = UpdateScales(None, None, F32, 3, length, length, casting.margin, AMAX_RULES[casting.rule])
    call = Call(struct)
    for name, array in (
        ("scales", _table(casting, multipliers, state["amax"])),
        ("history", state["amax_history"] / calls),
    ):
        call.update(name, array)
        call.point((struct, name), name)
    results = call.run()
    return results["scales"], results["history"]


def has_history(histories: Array, rows: slice) -> Array:
    """Of [GEMMs, 3, length]. Until then a pass calibrates on its own amaxes."""
    return (histories[:, rows] > 0).any(-1).all()


@jax.custom_batching.custom_vmap
def _largest_of_vmap(bits: Array, _state: Array) -> Array:
    return bits


@_largest_of_vmap.def_vmap
def _(_size: int, is_mapped: Any, bits: Array, state: Array) -> tuple[Array, bool]:
    """Examples that share a state give it one amax. Since that is not mapped, JAX does not sum it."""
    if is_mapped[1]:
        return _largest_of_vmap(bits, state), is_mapped[0]
    return _largest_of_vmap(bits.max(0), state), False


def next_state(table: Array, history: Array, recorded: Array) -> ScaleState:
    """`table` and `history` are from `advanced`, and `recorded` is that table after both passes."""
    bits = jax.lax.bitcast_convert_type(jnp.abs(recorded[:, _AMAX]), jnp.int32)  # among which NaN is the largest
    bits = jax.lax.pmax(bits, tuple(sorted(varying_axes(bits) - varying_axes(history))))
    amaxes = jax.lax.bitcast_convert_type(_largest_of_vmap(bits, history), jnp.float32)
    calls = jnp.ones_like(history[0, 0])
    return {"scale": table[:, _MULTIPLIER], "amax": amaxes, "amax_history": history, "calls": calls}
