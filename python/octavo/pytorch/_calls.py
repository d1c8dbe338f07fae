"""Lets a recomputation find the calls that it repeats.

Each activation checkpoint gets a tape of the calls within it, which lives as long as its part of the graph. PyTorch has
no call that lists the checkpoints of a thread, so they are read from its stack.
"""

import sys
from types import FrameType
from typing import Any, NamedTuple

import torch
import torch.utils.checkpoint
from torch.autograd.function import BackwardCFunction

from ._passes import saved_tensor_hooks

_OF_CHECKPOINTS = vars(torch.utils.checkpoint)
_OF_ENGINE = vars(torch.autograd.graph)


class Calls:
    """Stands for one linear layer on the tapes."""

    is_untracked = False  # it has run in FP8 in what may be a checkpoint, and no tape holds the call

    def __reduce__(self) -> tuple[Any, ...]:
        return Calls, ()


class Tape:
    def __init__(self) -> None:
        self._castings: dict[Calls, list[Any]] = {}
        self._run: object = None
        self._repeated: dict[Calls, int] = {}

    def __contains__(self, layer: Calls) -> bool:
        return layer in self._castings

    def add(self, layer: Calls, casting: Any) -> None:
        self._castings.setdefault(layer, []).append(casting)

    def next(self, layer: Calls, run: object) -> Any:
        """`run` tells one recomputation from the next. A backward pass that works in chunks repeats the last call."""
        if run != self._run:
            self._run, self._repeated = run, {}
        castings, count = self._castings[layer], self._repeated.get(layer, 0)
        self._repeated[layer] = count + 1
        return castings[min(count, len(castings) - 1)]


class Surroundings(NamedTuple):
    recording: set[Tape]  # of the checkpoints that have begun since any recomputation did
    has_backward: bool  # false if the outermost reentrant one of them is not in autograd's graph
    repeated: Tape | None = None  # of the checkpoint that is being recomputed
    run: object = None


def _tape_of(owner: object) -> Tape:
    attributes = vars(owner)
    tape: Tape = attributes.get("_octavo_tape") or attributes.setdefault("_octavo_tape", Tape())
    return tape


def _context_in(forward: FrameType) -> Any:
    """None unless it is an autograd function's. Reading a module's locals would keep its tensors until it returns."""
    names = forward.f_code.co_varnames
    first = forward.f_locals.get(names[0]) if names and names[0] != "self" else None
    return first if isinstance(first, BackwardCFunction) else None


def _hooked_checkpoint() -> object:
    """The innermost that is not reentrant. A composable one begins in a module's hook, and so is not on the stack."""
    hooks = saved_tensor_hooks(True)
    if not isinstance(hooks, tuple) or getattr(hooks[0], "__globals__", None) is not _OF_CHECKPOINTS:
        return None
    names = hooks[0].__code__.co_freevars
    return hooks[0].__closure__[names.index("frame")].cell_contents if "frame" in names else None


def surroundings() -> Surroundings:
    owners = [] if (hooked := _hooked_checkpoint()) is None else [hooked]
    has_backward, source, run = True, torch._C._current_autograd_node(), torch._C._current_graph_task_id()
    in_function = not torch._C._is_fwd_grad_enabled()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if in_function and frame.f_code.co_name == "forward":
            if (context := _context_in(frame)) is not None:
                owners.append(context)
                has_backward = bool(context.next_functions)
        elif (module := frame.f_globals) is _OF_CHECKPOINTS:
            if frame.f_code.co_name == "unpack_hook":
                source, run = frame.f_locals["frame"], frame.f_locals["gid"]
                break
            if "gen" in frame.f_code.co_varnames and (steps := frame.f_locals.get("gen")) is not None:
                owners.append(steps.gi_frame.f_locals["new_frame"])
        elif module is _OF_ENGINE and frame.f_code.co_name == "_engine_run_backward":
            break
        frame = frame.f_back
    return Surroundings(set(map(_tape_of, owners)), has_backward, getattr(source, "_octavo_tape", None), run)
