"""Moves amaxes into their histories: forward ones as an autocast ends, and the rest as a backward pass does."""

import collections
import itertools
import threading
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from .._structs import AMAX_RULES, F32, UpdateScales
from ..common.recipe import DelayedScaling
from . import _abi
from ._scaler import AMAX, BACKWARD, FORWARD, ROW_BYTES, Scaler, known

# The rows, the recipe, the group, and whether a CUDA graph records the amaxes, so that their update must be in one too.
_Due = tuple[range, DelayedScaling, Any, bool]
_Batch = list[tuple[Scaler, range, DelayedScaling]]
_is_capturing = torch.cuda.is_current_stream_capturing
_lock = threading.Lock()
_due: dict[int, dict[tuple[Scaler, ...], _Due]] = {FORWARD.start: {}, BACKWARD.start: {}}
_awaits_backward = False


def add(scalers: Sequence[Scaler], rows: range, recipe: DelayedScaling, group: Any) -> None:
    """They are on one device."""
    due = rows, recipe, group, scalers[0].table.is_cuda and _is_capturing()
    with _lock:
        _due[rows.start][tuple(scalers)] = due


def after_backward() -> None:
    """In a backward pass. One that is nested in another leaves the update to that."""
    global _awaits_backward
    if not _awaits_backward:
        _awaits_backward = True
        torch.autograd.Variable._execution_engine.queue_callback(_end_backward)


def forget_backward() -> None:
    """It may have ended with an exception."""
    global _awaits_backward
    _awaits_backward = False


def forget_all() -> None:
    forget_backward()
    with _lock:
        for waiting in _due.values():
            waiting.clear()


def _end_backward() -> None:
    forget_backward()
    run(forward_only=False)


def run(*, forward_only: bool) -> None:
    taken: list[tuple[tuple[Scaler, ...], _Due]] = []
    key: list[object] = []
    with _lock:
        for waiting in [_due[FORWARD.start]] if forward_only else _due.values():
            for scalers, (rows, recipe, _, is_captured) in list(waiting.items()):
                if not is_captured or _is_capturing():
                    taken.append((scalers, waiting.pop(scalers)))
                    key += rows.start, recipe.margin, recipe.amax_compute_algo, *map(id, scalers)
    is_alone = not (dist.is_available() and dist.is_initialized())
    if is_alone and (launch := known.get(tuple(key))):
        _abi.run("update_scales", *launch)
        return
    batches = _in_batches(taken)
    for (device, group, is_shared), batch in batches.items():
        if is_shared and not is_alone and dist.get_world_size(group) > 1:
            _share_amaxes(batch, group)
        _abi.run("update_scales", *(launch := (device, 0, _structs_of(batch), len(batch))))
        if not _note_calibrated(batch, device) and len(batches) == 1:
            known[tuple(key)] = launch


def _in_batches(taken: list[tuple[tuple[Scaler, ...], _Due]]) -> dict[tuple[torch.device, Any, bool], _Batch]:
    """Each in the order that all ranks have. A scaler may have been in calls with several others."""
    dues = {(scaler, due[0]): due for scalers, due in taken for scaler in scalers if scaler.formats is not None}
    batches = collections.defaultdict(list)
    for scaler, rows in sorted(dues, key=lambda place: (place[1].start, place[0].number)):
        _, recipe, group, _ = dues[scaler, rows]
        batches[scaler.table.device, group, recipe.reduce_amax].append((scaler, rows, recipe))
    return batches


def _share_amaxes(batch: _Batch, group: Any) -> None:
    tables = [scaler.table[rows.start : rows.stop] for scaler, rows, _ in batch]
    joined = torch.cat(tables)
    amaxes = joined[:, AMAX].abs().view(torch.int32)  # as whole numbers, among which NaN is the largest
    dist.all_reduce(amaxes, dist.ReduceOp.MAX, group)
    joined[:, AMAX] = amaxes.view(torch.float32)
    torch._foreach_copy_(tables, list(joined.split([len(table) for table in tables])))


def _structs_of(batch: _Batch) -> Any:
    structs = [
        UpdateScales(
            scaler.table.data_ptr() + ROW_BYTES * rows.start,
            scaler.history.data_ptr() + 4 * rows.start * scaler.history.size(1),
            F32,
            len(rows),
            scaler.history.size(1),
            scaler.history.size(1),
            recipe.margin,
            AMAX_RULES[recipe.amax_compute_algo],
        )
        for scaler, rows, recipe in batch
    ]
    return (UpdateScales * len(structs))(*structs)


def _note_calibrated(batch: _Batch, device: torch.device) -> bool:
    """Says whether any was not yet."""
    new = [(scaler, rows) for scaler, rows, _ in batch if rows not in scaler.calibrated]
    # Asking waits for the device. That ends once every tensor has had an amax that is finite and not zero.
    if new and not _abi.is_capturing(device):
        ready = torch.stack([scaler.has_history(rows) for scaler, rows in new]).tolist()
        for scaler, rows in itertools.compress(new, ready):
            scaler.calibrated |= {rows}
    return bool(new)
