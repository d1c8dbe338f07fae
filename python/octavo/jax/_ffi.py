"""Calls the functions of src/python from a traced program. src/python/xla/handler.cpp is the other half."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from .. import _native
from .._structs import ANY_ADDRESS, PARAMETERS, Ability, LayerCall, Place, UpdateScales

_TARGET = "octavo"
_XLA_NAMES = {"cpu": "cpu", "cuda": "CUDA"}

Field = tuple[ctypes.Structure, str]  # a pointer in a call's struct, or in a struct nested in it


def _function(name: str) -> Any:
    return _native.function(f"octavo_{name}", *PARAMETERS[name])


@functools.cache
def _gpus() -> dict[str, int]:
    """Registers the handlers. Gives each platform that a program may run on, and the `Place.gpu` that stands for it."""
    library = _native.library()
    if not hasattr(library, "octavo_xla_cpu"):
        remedy = (
            "install Octavo again without OCTAVO_JAX=off" if _native.IS_INSTALLED else "run scripts/setup, and build"
        )
        raise _native.Error(f"Octavo's library was built without XLA's headers, which octavo.jax needs; {remedy}")
    gpus = {"cpu": -1}
    if jax.default_backend() == "gpu":
        gpus["cuda"] = jax.local_devices()[0].local_hardware_id
    for platform in gpus:
        handler = jax.ffi.pycapsule(library[f"octavo_xla_{platform}"])
        jax.ffi.register_ffi_target(_TARGET, handler, platform=_XLA_NAMES[platform])
    return gpus


@functools.cache
def require(ability: Ability) -> None:
    """Raises, with the reason, if JAX's GPU lacks it."""
    if "cuda" in _gpus():
        _function("require")(_gpus()["cuda"], ability)


def varying_axes(tree: object) -> frozenset[str]:
    """The axes of the enclosing shard_maps along which any of these arrays differs."""
    return frozenset().union(*(jax.typeof(leaf).manual_axis_type.varying for leaf in jax.tree.leaves(tree)))


def varying(array: Array, axes: frozenset[str]) -> Array:
    """Its gradient is summed over the axes that this adds."""
    result: Array = jax.lax.pcast(array, tuple(sorted(axes - varying_axes(array))), to="varying")
    return result


class Call:
    """One call of a C function. The pointers in its struct are given as arrays, whose addresses are known later."""

    def __init__(self, struct: LayerCall | UpdateScales) -> None:
        self._struct = struct
        self._name = "run_layer" if isinstance(struct, LayerCall) else "update_scales"
        self._operands: list[Array] = []
        self._results: dict[object, tuple[Sequence[int], DTypeLike]] = {}
        self._aliases: dict[int, int] = {}
        # The field's offset in the struct; an operand's index, or a result's; and an offset in that buffer.
        self._operand_links: list[tuple[int, int, int]] = []
        self._result_links: list[tuple[int, int, int]] = []

    def read(self, field: Field, array: Array | None) -> None:
        if array is not None:
            self._operand_links.append((self._claim(field), len(self._operands), 0))
            self._operands.append(array)

    def write(self, field: Field, key: object, shape: Sequence[int], dtype: DTypeLike) -> None:
        self._results[key] = shape, dtype
        self.point(field, key)

    def update(self, key: object, array: Array) -> None:
        """Adds a result that starts as a copy of `array`."""
        self._aliases[len(self._operands)] = len(self._results)
        self._operands.append(array)
        self._results[key] = array.shape, array.dtype

    def point(self, field: Field, key: object, offset: int = 0) -> None:
        """At a result, `offset` bytes in."""
        self._result_links.append((self._claim(field), list(self._results).index(key), offset))

    def measure(self, gpu: int | None = None) -> int:
        """Runs nothing. Gives the bytes of scratch space that the call needs; it writes other sizes into the struct."""
        place = Place(max(_gpus().values()) if gpu is None else gpu)
        count = [1] if isinstance(self._struct, UpdateScales) else []
        _function(self._name)(place, self._struct, *count)
        return int(place.scratch_bytes)

    def run(self) -> dict[object, Array]:
        branches = {platform: functools.partial(self._run_on, gpu) for platform, gpu in _gpus().items()}
        axes = varying_axes(self._operands)
        results = jax.lax.platform_dependent(*(varying(array, axes) for array in self._operands), **branches)
        return {key: varying(result, axes) for key, result in zip(self._results, results, strict=True)}

    def _claim(self, field: Field) -> int:
        struct, name = field
        setattr(struct, name, ANY_ADDRESS)
        offset: int = getattr(type(struct), name).offset
        return ctypes.addressof(struct) - ctypes.addressof(self._struct) + offset

    def _run_on(self, gpu: int, *operands: Array) -> Sequence[Array]:
        scratch = (max(self.measure(gpu), 1),), np.uint8
        results = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in (*self._results.values(), scratch)]
        links = self._operand_links + [(field, len(operands) + at, offset) for field, at, offset in self._result_links]
        call = jax.ffi.ffi_call(_TARGET, results, vmap_method="sequential", input_output_aliases=self._aliases)
        struct = np.frombuffer(bytes(self._struct), np.uint8)
        return call(*operands, function=self._name, bytes=struct, links=np.array(links, np.int64).ravel())[:-1]
