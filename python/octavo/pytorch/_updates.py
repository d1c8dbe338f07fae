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


@dataclass(slots=True)
class _Due:
    scaler: Scaler
    rows: range
    recipe: DelayedScaling
    group: Any
    captured: bool  # its amax is recorded by a CUDA graph, so its update must be in one too


_is_capturing = torch.cuda.is_current_stream_capturing
_lock = threading.Lock()
_due: dict[tuple[Scaler, range], _Due] = {}
_awaits_backward = False


def add(scaler: Scaler, rows: range, recipe: DelayedScaling, group: Any) -> None:
    with _lock:
        _due[scaler, rows] = _Due(scaler, rows, recipe, group, scaler.table.is_cuda and _is_capturing())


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


def _end_backward() -> None:
    forget_backward()
    run(forward_only=False)


def run(*, forward_only: bool) -> None:
    batches: dict[tuple[torch.device, Any, bool], list[_Due]] = collections.defaultdict(list)
    with _lock:
        for due in sorted(_due.values(), key=lambda due: (due.scaler.number, due.rows.start)):
            device = due.scaler.table.device
            if (forward_only and due.rows != FORWARD) or (due.captured and not _is_capturing()):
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
    tables = []
    for due in batch:
        history, first = due.scaler.history, due.rows.start
        length, scales = history.shape[1], due.scaler.table.data_ptr() + ROW_BYTES * first
        view = (history.data_ptr() + 4 * first * length, 0, len(due.rows), length, length)
        rule = _abi.AMAX_RULES[due.recipe.amax_compute_algo]
        tables.append(_abi.UPDATE_SCALES.pack(scales, *view, due.recipe.margin, rule))
    _abi.run("update_scales", device, 0, b"".join(tables), len(batch))

    # Asking waits for the device. That ends once every tensor has had an amax that is finite and not zero.
    new = [due for due in batch if due.rows not in due.scaler.calibrated]
    if new and not _abi.is_capturing(device):
        for due, ready in zip(
            new, torch.stack([due.scaler.has_history(due.rows) for due in new]).tolist(), strict=True
        ):
            if ready:
                due.scaler.calibrated.add(due.rows)
