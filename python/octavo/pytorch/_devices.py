"""What each device can run, and the notices that say so."""

import functools
import logging
from dataclasses import dataclass
from typing import Literal, overload

import torch

from .._native import InputError
from .._structs import Ability
from . import _abi

Device = torch.device | str | int | None


@functools.cache
def notice(text: str) -> None:
    """Once in a process."""
    logging.getLogger("octavo").warning("octavo.pytorch: %s", text)


@dataclass(frozen=True)
class Obstacles:
    """Each is empty where the device has that ability."""

    kernels: str = ""
    fp8: str = ""
    blocks: str = ""


def _obstacle(gpu: int, ability: int) -> str:
    try:
        with torch.cuda.device(gpu):
            _abi.function("require")(gpu, ability)
    except InputError as error:
        return str(error)
    return ""


@functools.cache
def obstacles_on(device: torch.device) -> Obstacles:
    if device.type == "cpu":
        return Obstacles()
    if device.type == "cuda":
        return Obstacles(*(_obstacle(device.index, ability) for ability in Ability))
    return Obstacles(*[f"Octavo has no kernels for {device.type} devices"] * 3)


@functools.cache
def announce(device: torch.device) -> Obstacles:
    found = obstacles_on(device)
    if found.kernels:
        notice(f"on {device} the layers run as plain PyTorch, without FP8: {found.kernels}.")
    elif found.fp8:
        notice(f"on {device} the layers run Octavo's kernels in BF16 or FP32, without FP8: {found.fp8}.")
    elif device.type == "cpu":
        notice("on the CPU, FP8 is emulated: it rounds as a GPU does, and is no faster.")
    else:
        notice(f"on {device} ({torch.cuda.get_device_name(device)}) the layers run in FP8 wherever it is enabled.")
    return found


def home(device: Device) -> torch.device:
    """Where new parameters go. Plain "cuda", the default, means the CPU on a machine with no GPU."""
    chosen = torch.device("cuda" if device is None else device)
    return torch.device("cpu") if chosen == torch.device("cuda") and not torch.cuda.is_available() else chosen


def _of_current_device() -> Obstacles:
    return obstacles_on(torch.device("cuda", torch.cuda.current_device())) if torch.cuda.is_available() else Obstacles()


def check_fp8_support() -> tuple[bool, str]:
    """Whether an autocast gives FP8 on the current GPU, and if not why. With no GPU it does, by emulation."""
    reason = _of_current_device().fp8
    return not reason, reason


def check_fp8_block_scaling_support() -> tuple[bool, str]:
    """The same for Float8BlockScaling."""
    reason = _of_current_device().blocks
    return not reason, reason


@overload
def is_fp8_available(return_reason: Literal[False] = False) -> bool: ...
@overload
def is_fp8_available(return_reason: Literal[True]) -> tuple[bool, str]: ...
def is_fp8_available(return_reason: bool = False) -> bool | tuple[bool, str]:
    """See check_fp8_support."""
    return check_fp8_support() if return_reason else check_fp8_support()[0]


@overload
def is_fp8_block_scaling_available(return_reason: Literal[False] = False) -> bool: ...
@overload
def is_fp8_block_scaling_available(return_reason: Literal[True]) -> tuple[bool, str]: ...
def is_fp8_block_scaling_available(return_reason: bool = False) -> bool | tuple[bool, str]:
    """See check_fp8_block_scaling_support."""
    return check_fp8_block_scaling_support() if return_reason else check_fp8_block_scaling_support()[0]


def check_mxfp8_support() -> tuple[bool, str]:
    return False, "Octavo has no MXFP8 recipe"


def check_nvfp4_support() -> tuple[bool, str]:
    return False, "Octavo has no NVFP4 recipe"


def is_mxfp8_available(return_reason: bool = False) -> bool | tuple[bool, str]:
    """Never."""
    return check_mxfp8_support() if return_reason else False


def is_nvfp4_available(return_reason: bool = False) -> bool | tuple[bool, str]:
    """Never."""
    return check_nvfp4_support() if return_reason else False


@overload
def is_bf16_available(return_reason: Literal[False] = False) -> bool: ...
@overload
def is_bf16_available(return_reason: Literal[True]) -> tuple[bool, str]: ...
def is_bf16_available(return_reason: bool = False) -> bool | tuple[bool, str]:
    """On the current GPU. With no GPU it is, on the CPU."""
    is_old = torch.cuda.is_available() and get_device_compute_capability() < (8, 0)
    return (not is_old, "BF16 needs compute capability 8.0" if is_old else "") if return_reason else not is_old


def get_device_compute_capability(device: Device = None) -> tuple[int, int]:
    """Of the current GPU by default, and (0, 0) on a machine with none."""
    return torch.cuda.get_device_capability(device) if torch.cuda.is_available() else (0, 0)
