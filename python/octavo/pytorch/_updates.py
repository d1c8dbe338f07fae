"""Moves amaxes into their histories: forward ones as an autocast ends, and the rest as a backward pass does."""

import collections
import threading
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from ..common.recipe import DelayedScaling
from . import _abi
from ._scaler import AMAX, FORWARD, ROW_BYTES, Scaler


@dataclass
class _Due:
    scaler: Scaler
    rows: range
    recipe: DelayedScaling
    group: Any
    captured: bool  # its amax is recorded by a CUDA graph, so its update must be in one too


_lock = threading.Lock()
_due: dict[tuple[Scaler, range], _Due] = {}
_awaits_backward = threading.Event()


def add(scaler: Scaler, rows: range, recipe: DelayedScaling, group: Any) -> None:
    with _lock:
        _due[scaler, rows] = _Due(scaler, rows, recipe, group, _abi.is_capturing(scaler.table.device))


def after_backward() -> None:
    """In a backward pass. One that is nested in another leaves the update to that."""
    if not _awaits_backward.is_set():
        _awaits_backward.set()
        torch.autograd.Variable._execution_engine.queue_callback(_end_backward)


def forget_backward() -> None:
    """It may have ended with an exception."""
    _awaits_backward.clear()


def _end_backward() -> None:
    forget_backward()
    run(forward_only=False)


def run(*, forward_only: bool) -> None:
    batches: dict[tuple[torch.device, Any, bool], list[_Due]] = collections.defaultdict(list)
    with _lock:
        for due in sorted(_due.values(), key=lambda due: (due.scaler.number, due.rows.start)):
            device = due.scaler.table.device
            if (forward_only and due.rows != FORWARD) or (due.captured and not _abi.is_capturing(device)):
                continue
            del _due[due.scaler, due.rows]
            if due.scaler.formats is not None:
                batches[device, due.group, due.recipe.reduce_amax].append(due)
    for (device, group, is_shared), batch in batches.items():
        if is_shared and dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1:
            _share_amaxes(batch, group)
        _update(batch, device)


def _share_amaxes(batch: list[_Due], group: Any) -> None:
    tables = [due.scaler.table[due.rows.start : due.rows.stop] for due in batch]
    joined = torch.cat(tables)
    amaxes = joined[:, AMAX].abs().view(torch.int32)  # as whole numbers, among which NaN is the largest
    dist.all_reduce(amaxes, dist.ReduceOp.MAX, group)
    joined[:, AMAX] = amaxes.view(torch.float32)
    torch._foreach_copy_(tables, list(joined.split([len(due.rows) for due in batch])))


def _update(batch: list[_Due], device: torch.device) -> None:
    tables = (_abi.UpdateScales * len(batch))()
    for index, due in enumerate(batch):
        history, first = due.scaler.history, due.rows.start
        length = history.shape[1]
        view = _abi.View(history.data_ptr() + 4 * first * length, 0, len(due.rows), length, length)
        rule = _abi.AMAX_RULES[due.recipe.amax_compute_algo]
        tables[index] = _abi.UpdateScales(
            due.scaler.table.data_ptr() + ROW_BYTES * first, view, due.recipe.margin, rule
        )
    with _abi.Queue(device) as queue:
        queue.run("update_scales", tables, len(batch))

    # Asking waits for the device. That ends once every tensor has had an amax that is finite and not zero.
    new = [due for due in batch if due.rows not in due.scaler.calibrated]
    if new and not _abi.is_capturing(device):
        for due, ready in zip(
            new, torch.stack([due.scaler.has_history(due.rows) for due in new]).tolist(), strict=True
        ):
            if ready:
                due.scaler.calibrated.add(due.rows)
