"""Moves amaxes into their histories: forward ones as an autocast ends, and the rest as a backward pass does."""

import collections
import itertools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .._structs import AMAX_RULES, F32, UpdateScales
from ..common.recipe import DelayedScaling
from . import _abi
from ._scaler import AMAX, BACKWARD, FORWARD, ROW_BYTES, Scaler, known


class _Due(NamedTuple):
    rows: range
    recipe: DelayedScaling
    group: Any
    captured: bool  # the amaxes are recorded by a CUDA graph, so their update must be in one too


_Batch = list[tuple[Scaler, _Due]]
_is_capturing = torch.cuda.is_current_stream_capturing
_lock = threading.Lock()
_due: dict[range, dict[tuple[Scaler, ...], _Due]] = {FORWARD: {}, BACKWARD: {}}
_awaits_backward = False


def add(scalers: Sequence[Scaler], rows: range, recipe: DelayedScaling, group: Any) -> None:
    """They are on one device."""
    due = _Due(rows, recipe, group, scalers[0].table.is_cuda and _is_capturing())
    with _lock:
        _due[rows][tuple(scalers)] = due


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
    with _lock:
        for waiting in [_due[FORWARD]] if forward_only else _due.values():
            ready = [scalers for scalers, due in waiting.items() if not due.captured or _is_capturing()]
            taken += [(scalers, waiting.pop(scalers)) for scalers in ready]
    is_alone = not (dist.is_available() and dist.is_initialized())
    key = tuple([(due.rows, due.recipe.margin, due.recipe.amax_compute_algo, *map(id, one)) for one, due in taken])
    if is_alone and (launch := known.get(key)):
        _abi.run("update_scales", *launch)
        return
    batches = _in_batches(taken)
    for (device, group, is_shared), batch in batches.items():
        if is_shared and not is_alone and dist.get_world_size(group) > 1:
            _share_amaxes(batch, group)
        _abi.run("update_scales", *(launch := (device, 0, _structs_of(batch), len(batch))))
        if not _note_calibrated(batch, device) and len(batches) == 1:
            known[key] = launch


def _in_batches(taken: list[tuple[tuple[Scaler, ...], _Due]]) -> dict[tuple[torch.device, Any, bool], _Batch]:
    """Each in the order that all ranks have. A scaler may have been in calls with several others."""
    dues = {(scaler, due.rows): due for scalers, due in taken for scaler in scalers if scaler.formats is not None}
    batches = collections.defaultdict(list)
    for (scaler, _), due in sorted(dues.items(), key=lambda item: (item[1].rows.start, item[0][0].number)):
        batches[scaler.table.device, due.group, due.recipe.reduce_amax].append((scaler, due))
    return batches


def _share_amaxes(batch: _Batch, group: Any) -> None:
    tables = [scaler.table[due.rows.start : due.rows.stop] for scaler, due in batch]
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
        for scaler, (rows, recipe, _, _) in batch
    ]
    return (UpdateScales * len(structs))(*structs)


def _note_calibrated(batch: _Batch, device: torch.device) -> bool:
    """Says whether any was not yet."""
    new = [(scaler, due.rows) for scaler, due in batch if due.rows not in scaler.calibrated]
    # Asking waits for the device. That ends once every tensor has had an amax that is finite and not zero.
    if new and not _abi.is_capturing(device):
        ready = torch.stack([scaler.has_history(rows) for scaler, rows in new]).tolist()
        for scaler, rows in itertools.compress(new, ready):
            scaler.calibrated |= {rows}
    return bool(new)
