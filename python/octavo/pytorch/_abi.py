"""The structs and enums of src/python, and the way to call its functions on PyTorch's memory and stream."""

import ctypes
import enum
import functools
import struct
from collections.abc import Callable
from ctypes import c_bool, c_float, c_int32, c_int64, c_uint8, c_void_p
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import _native

Function = TypeVar("Function", bound=Callable[..., Any])

DTYPES = {torch.float32: 0, torch.bfloat16: 1}
E4M3, E5M2 = 3, 4
PADDING = 16
ANY_ADDRESS = 1 << 20  # for memory that a call will not touch

Kind = enum.IntEnum("Kind", "NORM LINEAR MLP ATTENTION MIXING TRANSFORMER", start=0)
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


# The scales; the history's address, dtype, rows, columns and stride; the margin; and the rule.
UPDATE_SCALES = struct.Struct("P PB3q iB 0q")


class WeightCall(ctypes.Structure):
    _fields_ = _fields(
        (c_void_p, "weight"),
        (c_int64, "outputs inputs"),
        (c_void_p, "scale straight transposed"),
        (c_int64, "layout_bytes"),
        (c_int32, "margin"),
        (c_uint8, "dtype casts scaling"),
    )


class LinearViews(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "inputs outputs"),
        (c_void_p, "weight"),
        (c_void_p, "weight_scale straight transposed bias input_scale grad_scale weight_grad"),
        (c_int64, "bias_grad"),
        (c_uint8, "weight_dtype weight_grad_dtype"),
        (c_bool, "adds_weight_grad saves_transposed"),
    )


class NormViews(ctypes.Structure):
    _fields_ = _fields(
        (c_void_p, "gain bias"), (c_int64, "gain_grad bias_grad"), (c_float, "epsilon"), (c_uint8, "kind dtype")
    )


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
        (c_void_p, "x y y_grad x_grad vector_grads"),
        (c_int64, "vector_grads_size"),
        (c_void_p, "saved"),
        (c_int64, "saved_bytes"),
        (NormViews * 2, "norms"),
        (LinearViews * 4, "linears"),
        (AttentionViews, "attention"),
        (c_int32, "margin"),
        (c_uint8, "kind dtype activation casts scaling grad_format vector_grads_dtype"),
        (c_bool, "fast_forward fast_input_grad fast_weight_grad for_backward adds_x"),
    )


_PARAMETERS = {
    "require": (c_int64, c_uint8),
    "update_scales": (ctypes.POINTER(Place), ctypes.c_char_p, c_int64),
    "cast_weight": (ctypes.POINTER(Place), ctypes.POINTER(WeightCall)),
    "run_layer": (ctypes.POINTER(Place), ctypes.POINTER(LayerCall)),
    "record_layer": (ctypes.POINTER(Place), ctypes.POINTER(LayerCall), ctypes.POINTER(c_void_p)),
    "replay": (ctypes.POINTER(Place), c_void_p),
    "free_recording": (c_void_p,),
}


@functools.cache
def function(name: str) -> Callable[..., None]:
    """A thread that waits for the whole device fails while a graph is captured, so Python's other threads pause."""
    return _native.function(f"octavo_{name}", *_PARAMETERS[name], holds_gil=name == "record_layer")


def call_on(name: str, device: torch.device, scratch: int | None, size: int, *arguments: object) -> Place:
    """On the device's current stream. PyTorch's public calls for the stream and the device are much slower."""
    is_deterministic, gpu = torch._C._get_deterministic_algorithms(), device.index
    if gpu is None or device.type != "cuda":
        function(name)(place := Place(-1, None, scratch, size, is_deterministic), *arguments)
        return place
    place = Place(gpu, torch._C._cuda_getCurrentRawStream(gpu), scratch, size, is_deterministic)
    current = torch._C._cuda_exchangeDevice(gpu)
    try:
        function(name)(place, *arguments)
    finally:
        if current != gpu:
            torch._C._cuda_maybeExchangeDevice(current)
    return place


def measure(name: str, device: torch.device, *arguments: object) -> int:
    """Runs nothing. Gives the bytes of scratch space that the call needs; it writes other sizes into its arguments."""
    return int(call_on(name, device, None, 0, *arguments).scratch_bytes)


def run(name: str, device: torch.device, scratch_bytes: int, *arguments: object) -> None:
    scratch = memory(scratch_bytes, device) if scratch_bytes else None
    call_on(name, device, ANY_ADDRESS if scratch is None else scratch.data_ptr(), scratch_bytes, *arguments)


def memory(size: int, device: torch.device) -> Tensor:
    return torch.empty(size or 1, dtype=torch.uint8, device=device)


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
    return torch.empty(*rows, padded(cols), dtype=dtype, device=device)


def unpadded(tensor: Tensor, cols: int) -> Tensor:
    return tensor if tensor.shape[-1] == cols else tensor[..., :cols].clone(memory_format=torch.contiguous_format)


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def never_compiled(function: Function) -> Function:
    """torch.compile leaves it to run as it is."""
    disable: Callable[[Function], Function] = torch.compiler.disable
    return disable(function)
