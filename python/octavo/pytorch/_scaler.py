"""The state of delayed scaling for one linear layer, and its stored form."""

import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common.recipe import DelayedScaling, Format
from ._calls import Calls

# A table has a row for each tensor. Its columns are the fields of the C++ Scale.
INPUT, WEIGHT, GRAD = range(3)
INVERSE, MULTIPLIER, AMAX, LARGEST = range(4)
ROW_BYTES = 16
FORWARD, BACKWARD = range(INPUT, GRAD), range(GRAD, GRAD + 1)

_HEADER = struct.Struct("<8sII")  # the mark, the format's version, and the number of layers
_MARK, _VERSION = b"OCTAVOSC", 1
# The stored size does not depend on the recipe, since torch.distributed.checkpoint loads in place.
_STORED_HISTORY = 1024
_numbers = itertools.count()
# What has been worked out from scalers, by their ids, since a small model's step is bound by Python. It holds none of
# them, and is emptied when any is made or changed.
known: dict[Any, Any] = {}


def fresh_table(formats: Format, device: torch.device) -> Tensor:
    largest = (formats.value.max_fwd, formats.value.max_fwd, formats.value.max_bwd)
    return torch.tensor([(1, 1, 0, value) for value in largest], dtype=torch.float32, device=device)


class Scaler:
    """It has no tensors until a pass under DelayedScaling trains its layer."""

    def __init__(self) -> None:
        self.number = next(_numbers)  # gives all ranks one order
        self.calls = Calls()
        self.cast_weight: Any = None  # see _projection.py
        self.reset()

    def reset(self) -> None:
        self.formats: Format | None = None
        self.table = self.history = torch.empty(0, device="cpu")
        self.calibrated: frozenset[range] = frozenset()  # the directions whose tensors all have a history

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value
        if name != "cast_weight":
            known.clear()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        known.clear()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"cast_weight": None}

    def move_to(self, device: torch.device) -> None:
        if self.table.device != device:
            with torch.inference_mode(False):
                self.table, self.history = self.table.to(device), self.history.to(device)

    def suit(self, recipe: DelayedScaling, device: torch.device) -> None:
        """A changed recipe keeps what still holds of the history."""
        if self.formats is None:
            self.history = torch.zeros(3, recipe.amax_history_len, dtype=torch.float32, device=device)
        if self.formats is not recipe.fp8_format:
            self.formats, self.table = recipe.fp8_format, fresh_table(recipe.fp8_format, device)
            self.calibrated = frozenset()
        self.move_to(device)
        if change := recipe.amax_history_len - self.history.shape[1]:
            self.history = torch.nn.functional.pad(self.history, (0, change)).contiguous()

    def record(self, rows: range, table: Tensor) -> None:
        """Takes the amaxes that a pass left in a table of its own."""
        amaxes = self.table[rows.start : rows.stop, AMAX]
        torch.maximum(amaxes, table[rows.start : rows.stop, AMAX], out=amaxes)

    def observe(self, row: int, amax: Tensor) -> None:
        """For a tensor that no kernel casts."""
        torch.maximum(self.table[row, AMAX], amax.float().reshape(()), out=self.table[row, AMAX])

    def has_history(self, rows: range) -> Tensor:
        return self.history[rows.start : rows.stop].any(1).all()

    def stored(self) -> Tensor:
        """FP32 [3, 6 + room]: the table, whether the row is calibrated, the history's length, and the history."""
        length = 0 if self.formats is None else self.history.shape[1]
        values = torch.zeros(3, 6 + max(length, _STORED_HISTORY), dtype=torch.float32, device="cpu")
        if length:
            values[:, :4], values[:, 5], values[:, 6 : 6 + length] = self.table, length, self.history
            for rows in self.calibrated:
                values[rows.start : rows.stop, 4] = 1
        return values

    def restore(self, values: Tensor) -> None:
        length = int(values[0, 5].nan_to_num(-1).clamp(-1, 2**30))
        formats = {kind.value.max_bwd: kind for kind in (Format.E4M3, Format.HYBRID)}.get(float(values[GRAD, LARGEST]))
        if length == 0:
            return self.reset()
        if formats is None or not 0 < length <= values.shape[1] - 6:
            raise ValueError("it is damaged")
        table, history = values[:, :4], values[:, 6 : 6 + length]
        if self.history.shape == history.shape:  # in place, for a CUDA graph's sake
            self.table.copy_(table)
            self.history.copy_(history)
        else:
            self.table, self.history = table.contiguous(), history.contiguous()
        self.formats = formats
        self.calibrated = frozenset(rows for rows in (FORWARD, BACKWARD) if values[rows.start, 4])
        return None

    def widen(self, other: "Scaler") -> None:
        """To serve the other's tensors too."""
        if self.formats is None or other.formats is not self.formats or other.history.shape != self.history.shape:
            return self.reset()
        table, history = other.table.to(self.table.device), other.history.to(self.table.device)
        amaxes = torch.maximum(self.table[:, AMAX], table[:, AMAX])
        self.table.copy_(torch.where(table[:, MULTIPLIER, None] < self.table[:, MULTIPLIER, None], table, self.table))
        self.table[:, AMAX] = amaxes
        torch.maximum(self.history, history, out=self.history)
        self.calibrated &= other.calibrated
        return None

    def rewind(self, values: Tensor) -> None:
        """Like `restore`, but it keeps the memory that it has gained since, at which a CUDA graph may point."""
        if self.formats is None:
            return
        if values[0, 5] == self.history.shape[1] and values[GRAD, LARGEST] == self.formats.value.max_bwd:
            self.restore(values)
            return
        self.table.copy_(fresh_table(self.formats, self.table.device))
        self.history.zero_()
        self.calibrated = frozenset()


class Shared(NamedTuple):
    """What holds for all the scalers of one call."""

    form: tuple[Format | None, int, torch.device] | None  # the formats, the history's length and the device, if alike
    calibrated: frozenset[range]
    addresses: tuple[int, ...]  # of their tables


def shared_by(scalers: Sequence[Scaler]) -> Shared:
    shared: Shared | None = known.get(key := tuple(map(id, scalers)))
    if shared is None:
        form, *others = {(scaler.formats, scaler.history.shape[-1], scaler.table.device) for scaler in scalers}
        calibrated = frozenset((FORWARD, BACKWARD)).intersection(*(scaler.calibrated for scaler in scalers))
        addresses = tuple(scaler.table.data_ptr() for scaler in scalers)
        shared = known[key] = Shared(None if others else form, calibrated, addresses)
    return shared


def stored_state(scalers: Sequence[Scaler]) -> Tensor:
    """Bytes, which survive a change of the checkpoint's dtype."""
    header = torch.tensor(list(_HEADER.pack(_MARK, _VERSION, len(scalers))), dtype=torch.uint8, device="cpu")
    return torch.cat([header, *(scaler.stored().flatten().view(torch.uint8) for scaler in scalers)])


def is_own_state(state: object) -> bool:
    """It may have been cast with the weights: even BF16 holds each byte exactly."""
    if not isinstance(state, Tensor) or state.dim() != 1 or state.is_meta:
        return False
    return state[: len(_MARK)].tolist() == list(_MARK)


def restore_state(scalers: Sequence[Scaler], state: Tensor) -> None:
    state = state.to("cpu", torch.uint8)
    _, version, count = _HEADER.unpack(bytes(state[: _HEADER.size].tolist()).ljust(_HEADER.size, b"\0"))
    if version > _VERSION:
        raise ValueError(f"its format has version {version}; upgrade Octavo")
    body = state[_HEADER.size :].clone()
    if count != len(scalers) or len(body) % (12 * count) or len(body) < 12 * count * 7:
        raise ValueError("it is damaged, or of another kind of layer")
    for scaler, values in zip(scalers, body.view(torch.float32).view(count, 3, -1), strict=True):
        scaler.restore(values)
