"""Moves amaxes into their histories: forward ones as an autocast ends, and the rest as a backward pass does."""

import collections
import functools
import itertools
import operator
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .._structs import AMAX_RULES, F32, UpdateScales
from ..common.recipe import DelayedScaling
from . import _abi
from ._scaler import AMAX, BACKWARD, FORWARD, ROW_BYTES, Scaler


class _Due(NamedTuple):
    rows: range
    recipe: DelayedScaling
    group: Any
    captured: bool  # the amaxes are recorded by a CUDA graph, so their update must be in one too


_Batch = list[tuple[Scaler, _Due]]
_is_capturing = torch.cuda.is_current_stream_capturing
_number_of = operator.attrgetter("number")
_lock = threading.Lock()
_due: dict[range, dict[Scaler, _Due]] = {FORWARD: {}, BACKWARD: {}}
_awaits_backward = False


def add(scalers: Sequence[Scaler], rows: range, recipe: DelayedScaling, group: Any) -> None:
    """They are on one device."""
    due = _Due(rows, recipe, group, scalers[0].table.is_cuda and _is_capturing())
    with _lock:
        _due[rows].update(dict.fromkeys(scalers, due))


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
    batches: dict[tuple[torch.device, Any, bool], _Batch] = collections.defaultdict(list)
    with _lock:
        for waiting in [_due[FORWARD]] if forward_only else _due.values():
            for scaler in sorted(waiting, key=_number_of):
                if waiting[scaler].captured and not _is_capturing():
                    continue
                due = waiting.pop(scaler)
                if scaler.formats is not None:
                    batches[scaler.table.device, due.group, due.recipe.reduce_amax].append((scaler, due))
    for (device, group, is_shared), batch in batches.items():
        if is_shared and dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1:
            _share_amaxes(batch, group)
        _update(batch, device)


def _share_amaxes(batch: _Batch, group: Any) -> None:
    tables = [scaler.table[due.rows.start : due.rows.stop] for scaler, due in batch]
    joined = torch.cat(tables)
    amaxes = joined[:, AMAX].abs().view(torch.int32)  # as whole numbers, among which NaN is the largest
    dist.all_reduce(amaxes, dist.ReduceOp.MAX, group)
    joined[:, AMAX] = amaxes.view(torch.float32)
    torch._foreach_copy_(tables, list(joined.split([len(table) for table in tables])))


@functools.lru_cache(maxsize=16)
def _structs_of(facts: tuple[tuple[Any, ...], ...]) -> Any:
    """A small model's step is bound by Python, and each has the same updates as the last."""
    structs = [
        UpdateScales(
            table + ROW_BYTES * rows.start,
            history + 4 * rows.start * length,
            F32,
            len(rows),
            length,
            length,
            margin,
            AMAX_RULES[rule],
        )
        for table, history, rows, length, margin, rule in facts
    ]
    return (UpdateScales * len(structs))(*structs)


def _update(batch: _Batch, device: torch.device) -> None:
    facts = [
        (
            one.table.data_ptr(),
            one.history.data_ptr(),
            rows,
            one.history.size(1),
            recipe.margin,
            recipe.amax_compute_algo,
        )
        for one, (rows, recipe, _, _) in batch
    ]
    _abi.run("update_scales", device, 0, _structs_of(tuple(facts)), len(batch))
    new = [(scaler, due.rows) for scaler, due in batch if due.rows not in scaler.calibrated]

    # Asking waits for the device. That ends once every tensor has had an amax that is finite and not zero.
    if new and not _abi.is_capturing(device):
        ready = torch.stack([scaler.has_history(rows) for scaler, rows in new]).tolist()
        for scaler, rows in itertools.compress(new, ready):
            scaler.calibrated.add(rows)
