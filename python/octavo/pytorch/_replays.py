"""Replays a small layer's call as one CUDA graph, once it has come several times with all its addresses the same.

In a training loop PyTorch's allocator soon repeats itself, and launching a small layer's kernels one by one takes
longer than running them.
"""

import contextlib
import ctypes

import torch

from .._structs import LayerCall
from . import _abi

MOST_VALUES = 1 << 23  # in the input; the kernels of a larger one hide their launches
_CALLS_BEFORE_RECORDING = 6  # whose launches take about as long as the recording
_MOST_KEPT = 64

# The garbage collector may run within a user's capture, which freeing a graph would spoil.
_unused: list[ctypes.c_void_p] = []


class Replays:
    def __init__(self) -> None:
        self._counts: dict[tuple[int, bytes], int] = {}
        self._recordings: dict[tuple[int, bytes], _Recording] = {}

    def run(self, device: torch.device, scratch_bytes: int, call: LayerCall) -> None:
        if _abi.is_capturing(device):
            return _abi.run("run_layer", device, scratch_bytes, call)
        scratch = _abi.memory(scratch_bytes, device)
        place, key = (device, scratch.data_ptr(), scratch_bytes), (scratch.data_ptr(), bytes(call))
        recording = self._recordings.get(key)
        if recording is None and self._count(key) > _CALLS_BEFORE_RECORDING:
            if len(self._recordings) >= _MOST_KEPT:
                self._recordings.clear()
            recording = self._recordings[key] = _Recording(place, call)
        if recording is None:
            _abi.call_on("run_layer", *place, call)
        else:
            _abi.call_on("replay", *place, recording.address)
        return None

    def _count(self, key: tuple[int, bytes]) -> int:
        if len(self._counts) >= _MOST_KEPT:
            self._counts.clear()
        count = self._counts[key] = self._counts.get(key, 0) + 1
        return count


class _Recording:
    def __init__(self, place: tuple[torch.device, int, int], call: LayerCall) -> None:
        self.address = ctypes.c_void_p()
        with contextlib.suppress(IndexError):  # another thread took the last
            while _unused:
                _abi.function("free_recording")(_unused.pop())
        _abi.call_on("record_layer", *place, call, self.address)

    def __del__(self, unused: list[ctypes.c_void_p] = _unused) -> None:
        unused.append(self.address)
