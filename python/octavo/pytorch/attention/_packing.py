"""Packed sequences: checks of their offsets, and the way from their tokens to their sequences."""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .._abi import is_capturing
from .._route import check_tensor

Fact = TypeVar("Fact")
_facts = WeakIdKeyDictionary()


def read_once(tensor: Tensor, read: Callable[[Tensor], Fact]) -> Fact | None:
    """Reading a GPU's tensor waits for it, so all layers share one reading. A graph's capture allows no new one."""
    if tensor.is_cpu:  # NumPy may share its memory
        return read(tensor)
    version = None if tensor.is_inference() else tensor._version
    known: tuple[Any, Fact] | None = _facts.get(tensor)
    is_current = known is not None and known[0] == version
    if not is_capturing(tensor.device) and (not is_current or version is None):
        known, is_current = (version, read(tensor)), True
        _facts[tensor] = known
    return known[1] if known is not None and is_current else None


class Offsets:
    """A checked `cu_seqlens`, for so many rows."""

    def __init__(self, name: str, offsets: Tensor, rows: int, longest: int | None, device: torch.device) -> None:
        if check_tensor(name, offsets, device).dtype not in (torch.int32, torch.int64):
            raise TypeError(f"{name} is {offsets.dtype}, and must be int32")
        if offsets.dim() != 1 or len(offsets) == 0:
            raise ValueError(f"{name} has the shape {tuple(offsets.shape)}, and must have (sequences + 1,)")
        self.source, self.rows, self.count = offsets, rows, len(offsets) - 1
        # A graph is replayed on other values, and the kernels must stay within the rows on any.
        self.starts = offsets.int().clamp(0, rows)
        self.known = None if is_capturing(device) else read_once(offsets, Tensor.tolist)
        self.longest = min(longest or rows, rows)
        lengths = self.known_lengths = [end - start for start, end in itertools.pairwise(self.known or ())]
        if self.known is None:
            return
        if self.known[0] != 0 or self.known[-1] > rows or min(lengths, default=0) < 0:
            raise ValueError(f"{name} must start at 0, never fall, and end within the {rows} tokens")
        self.longest = max(lengths, default=0)
        if longest is not None and longest < self.longest:
            raise ValueError(f"{name} has a sequence of {self.longest} tokens, and its max_seqlen is {longest}")

    def is_same(self, other: "Offsets") -> bool:
        return self.source is other.source or (self.known is not None and self.known == other.known)

    def lengths(self) -> Tensor:
        return self.starts.diff()

    def places(self) -> tuple[Tensor, Tensor]:
        """Each row's sequence and its position there. Rows past the end have position 0 of the last."""
        rows = torch.arange(self.rows, dtype=torch.int32, device=self.starts.device)
        sequences = torch.searchsorted(self.starts[1:], rows, right=True)
        positions = (rows - self.starts[sequences]) * (sequences < self.count)
        return sequences.clamp(max=max(self.count - 1, 0)), positions
