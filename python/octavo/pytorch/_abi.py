"""The structs and enums of src/python, and the way to call its functions on PyTorch's memory and stream."""

import ctypes
import enum
import functools
from collections.abc import Callable
from ctypes import c_bool, c_float, c_int32, c_int64, c_uint8, c_void_p
from typing import Any

import torch
from torch import Tensor

from .. import _native

DTYPES = {torch.float32: 0, torch.bfloat16: 1}
E4M3, E5M2 = 3, 4
PADDING = 16
ANY_ADDRESS = 1 << 20  # for memory that a call will not touch

Kind = enum.IntEnum("Kind", "NORM LINEAR MLP ATTENTION MIXING", start=0)
Casts = enum.IntEnum("Casts", "NONE TENSORS BLOCKS", start=0)
Scaling = enum.IntEnum("Scaling", "RECORD FROZEN CALIBRATE CURRENT", start=0)
Ability = enum.IntEnum("Ability", "KERNELS FP8 BLOCKS", start=0)
NORMS = {"RMSNorm": 0, "LayerNorm": 1}
ACTIVATIONS = {"swiglu": 0, "gelu": 1}
AMAX_RULES = {"max": 0, "most_recent": 1}


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Place(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "gpu"), (c_void_p, "stream scratch"), (c_int64, "scratch_bytes"), (c_bool, "deterministic")
    )


class View(ctypes.Structure):
    _fields_ = _fields((c_void_p, "data"), (c_uint8, "dtype"), (c_int64, "rows cols stride"))


class UpdateScales(ctypes.Structure):
    _fields_ = _fields((c_void_p, "scales"), (View, "history"), (c_int32, "margin"), (c_uint8, "rule"))


class CastWeight(ctypes.Structure):
    _fields_ = _fields((c_void_p, "scale straight transposed"))


class WeightCall(ctypes.Structure):
    _fields_ = _fields(
        (c_void_p, "weight"),
        (c_int64, "outputs inputs"),
        (CastWeight, "out"),
        (c_int64, "layout_bytes"),
        (c_int32, "margin"),
        (c_uint8, "dtype casts scaling"),
    )


class LinearViews(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "inputs outputs"),
        (c_void_p, "weight"),
        (CastWeight, "cast"),
        (c_void_p, "bias input_scale grad_scale weight_grad bias_grad"),
        (c_uint8, "weight_grad_dtype"),
        (c_bool, "adds_weight_grad"),
    )


class NormViews(ctypes.Structure):
    _fields_ = _fields((c_void_p, "gain bias gain_grad bias_grad"), (c_float, "epsilon"), (c_uint8, "kind dtype"))


class AttentionViews(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "queries keys size count longest"),
        (c_void_p, "starts"),
        (c_int64, "window"),
        (c_void_p, "rotary_table"),
        (c_int64, "rotary_positions"),
        (c_void_p, "positions"),
    )


class LayerCall(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "rows x_cols y_cols"),
        (c_void_p, "x y y_grad x_grad saved"),
        (c_int64, "saved_bytes"),
        (NormViews, "norm"),
        (LinearViews, "first second"),
        (AttentionViews, "attention"),
        (c_int32, "margin"),
        (c_uint8, "kind dtype activation casts scaling grad_format"),
        (c_bool, "fast_forward fast_input_grad fast_weight_grad for_backward adds_x"),
    )


_PARAMETERS = {
    "require": (c_int64, c_uint8),
    "update_scales": (ctypes.POINTER(Place), ctypes.POINTER(UpdateScales), c_int64),
    "cast_weight": (ctypes.POINTER(Place), ctypes.POINTER(WeightCall)),
    "run_layer": (ctypes.POINTER(Place), ctypes.POINTER(LayerCall)),
}


@functools.cache
def function(name: str) -> Callable[..., None]:
    return _native.function(f"octavo_{name}", *_PARAMETERS[name])


class Queue:
    """A device's current stream. While entered, that device is the current one."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._place = Place(gpu=-1, deterministic=torch.are_deterministic_algorithms_enabled())
        if device.type == "cuda":
            self._place.gpu, self._place.stream = device.index, torch.cuda.current_stream(device).cuda_stream
        self._guard = torch.cuda.device(self._place.gpu)

    def __enter__(self) -> "Queue":
        if self._place.gpu >= 0:
            self._guard.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        if self._place.gpu >= 0:
            self._guard.__exit__(None, None, None)

    def memory(self, size: int) -> Tensor:
        return torch.empty(max(size, 1), dtype=torch.uint8, device=self.device)

    def measure(self, name: str, *arguments: object) -> None:
        """Runs nothing. The call writes the sizes that it needs into its arguments."""
        self._place.scratch = None
        function(name)(self._place, *arguments)

    def run(self, name: str, *arguments: object) -> None:
        """After `measure`, if it needs scratch space."""
        scratch = self.memory(self._place.scratch_bytes) if self._place.scratch_bytes else None
        self._place.scratch = address(scratch) or ANY_ADDRESS
        function(name)(self._place, *arguments)


def address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def is_ready(tensor: Tensor) -> bool:
    return tensor.shape[-1] % PADDING == 0 and tensor.is_contiguous() and tensor.data_ptr() % 16 == 0


def ready(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Contiguous, aligned, and with padded columns. It is copied only if it must be."""
    if tensor.dtype == dtype and is_ready(tensor):
        return tensor
    cols = tensor.shape[-1]
    copy = matrix(tensor.shape[:-1], cols, dtype, tensor.device)
    if cols % PADDING:
        copy[..., cols:] = 0
    copy[..., :cols] = tensor
    return copy


def padded(cols: int) -> int:
    return -(-cols // PADDING) * PADDING


def matrix(rows: tuple[int, ...], cols: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty((*rows, padded(cols)), dtype=dtype, device=device)


def unpadded(tensor: Tensor, cols: int) -> Tensor:
    return tensor if tensor.shape[-1] == cols else tensor[..., :cols].clone(memory_format=torch.contiguous_format)


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()
