"""Runs rows one at a time, while the other cores get the next ones ready."""

import contextlib
import multiprocessing
import os
import shutil
from collections.abc import Generator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

from .inputs import Input
from .row import Row, Setting
from .worker import Worker

CORES = len(os.sched_getaffinity(0))
ROWS_AHEAD = max(CORES // 3, 1)

Measured = Generator[tuple[Row, dict[str, Any]], None, None]


def run_octavo(rows: list[Row], setting: Setting) -> Measured:
    """An input is written a few rows before its first use, and removed after its last."""
    workers: list[Worker] = []
    orders: dict[Input, Future[None]] = {}
    writers = ProcessPoolExecutor(ROWS_AHEAD, multiprocessing.get_context("spawn"))
    with contextlib.ExitStack() as stack:
        stack.callback(writers.shutdown, cancel_futures=True)
        for index, row in enumerate(rows):
            for coming in rows[len(workers) : index + 1 + ROWS_AHEAD]:
                workers.append(Worker(coming.octavo, setting))
                stack.callback(workers[-1].end)
                for needed in coming.inputs():
                    orders[needed] = orders.get(needed) or writers.submit(needed.write, setting.path(needed))
            for needed in row.inputs():
                orders[needed].result()
            yield row, workers[index].measure()
            for spent in set(row.inputs()).difference(*(later.inputs() for later in rows[index + 1 :])):
                path = setting.path(spent)
                writers.submit(shutil.rmtree if path.is_dir() else os.remove, path)


def in_waves(rows: list[Row], memory: float) -> list[list[Row]]:
    """Of as many peers as the cores and the device's memory can prepare at once."""
    waves: list[list[Row]] = []
    for row in rows:
        roomy = [
            wave for wave in waves if len(wave) < CORES and sum(one.peer_bytes() for one in [*wave, row]) <= memory
        ]
        if roomy:
            roomy[0].append(row)
        else:
            waves.append([row])
    return waves


def run_peers(rows: list[Row], setting: Setting, memory: float) -> Measured:
    """Compiling uses the device, so no peer is timed until all of its wave have compiled."""
    for wave in in_waves(rows, memory):
        with contextlib.ExitStack() as stack:
            workers = [Worker(row.peer, setting, CORES // len(wave)) for row in wave]
            for worker in workers:
                stack.callback(worker.end)
            for worker in workers:
                worker.wait()
            for row, worker in zip(wave, workers, strict=True):
                yield row, worker.measure()
