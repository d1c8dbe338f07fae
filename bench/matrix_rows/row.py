"""What a row of the matrix is."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, Self

from model_shapes import Shape

from .inputs import Input
from .limits import Work

Figures = dict[str, float]  # `tokens_per_second`, and any others
Timing = Callable[[], Figures]


@dataclass(frozen=True)
class Setting:
    program: Path
    device: Literal["cpu", "cuda"]
    seconds: float  # to time a row for, at least
    folder: Path  # of the inputs

    def path(self, needed: Input) -> Path:
        return self.folder / needed.name


@dataclass(frozen=True)
class Row(ABC):
    """A job on a model, through one interface.

    `octavo` and `peer` run in a process of their own, ahead of their turn, so that imports and compilation overlap.
    The Timing that they return runs once the inputs are written, with the device to itself.
    """

    name: str
    shape: Shape
    trains: ClassVar[bool] = False
    peer_name: ClassVar[str | None] = None

    @abstractmethod
    def describe(self) -> str:
        """The load, in a few words."""

    @abstractmethod
    def shrunk(self) -> Self:
        """The same job, small enough for a CPU."""

    @abstractmethod
    def work(self) -> list[Work]:
        """For each token, in each phase."""

    def inputs(self) -> list[Input]:
        """A peer has none."""
        return []

    @abstractmethod
    def octavo(self, setting: Setting) -> Timing:
        """It must not use the device yet."""

    def peer(self, setting: Setting) -> Timing:
        raise NotImplementedError

    def peer_bytes(self) -> float:
        """About the most of the device's memory that `peer` takes before its turn."""
        return 0


def steady_rate(job: Callable[[], int], seconds: float) -> Figures:
    """Repeats a job that returns its count of tokens. The first time is a warm-up."""
    job()
    start, tokens = time.perf_counter(), job()
    while time.perf_counter() - start < seconds:
        tokens += job()
    return {"tokens_per_second": tokens / (time.perf_counter() - start)}
