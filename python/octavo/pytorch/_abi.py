"""Calls the functions of src/python on PyTorch's memory and stream."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import _native
from .._structs import ANY_ADDRESS as ANY_ADDRESS
from .._structs import BF16, F32, PADDING, PARAMETERS, Place
from .._structs import padded as padded

Function = TypeVar("Function", bound=Callable[..., Any])

DTYPES = {torch.float32: F32, torch.bfloat16: BF16}


@functools.cache
def function(name: str) -> Callable[..., None]:
    """A thread that waits for the whole device fails while a graph is captured, so Python's other threads pause."""
    return _native.function(f"octavo_{name}", *PARAMETERS[name], holds_gil=name == "record_layer")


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
