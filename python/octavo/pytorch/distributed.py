"""Activation checkpointing, and the random numbers of tensor-parallel ranks."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor

from .._arguments import refuse
from ._abi import never_compiled
from ._autocast import current_settings

__all__ = [
    "CudaRNGStatesTracker",
    "activation_recompute_forward",
    "checkpoint",
    "in_fp8_activation_recompute_phase",
    "is_fp8_activation_recompute_enabled",
]

_phases = contextvars.ContextVar("phases", default=(False, False))


@contextlib.contextmanager
def activation_recompute_forward(activation_recompute: bool = False, recompute_phase: bool = False) -> Iterator[None]:
    """Marks the passes of a checkpoint for the two functions below. The layers find their checkpoints without it."""
    settings = current_settings()
    token = _phases.set(
        (activation_recompute and settings is not None and settings.recipe is not None, recompute_phase)
    )
    try:
        yield
    finally:
        _phases.reset(token)


def is_fp8_activation_recompute_enabled() -> bool:
    return _phases.get()[0]


def in_fp8_activation_recompute_phase() -> bool:
    return _phases.get()[1]


@never_compiled
def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool = True,
    distribute_saved_activations: bool = False,
    tp_group: Any = None,
    get_rng_state_tracker: Callable[[], Any] | None = None,
    context_fn: Callable[[], tuple[Any, Any]] = torch.utils.checkpoint.noop_context_fn,
    **kwargs: Any,
) -> Any:
    """Runs `function` again in the backward pass, with the same FP8 scales, and keeps none of its activations.

    It is never reentrant, which gives the same results and works in more cases.
    """
    refuse(distribute_saved_activations=distribute_saved_activations)
    if get_rng_state_tracker is not None:
        function = _rewinding(function, get_rng_state_tracker())
    return torch.utils.checkpoint.checkpoint(function, *args, use_reentrant=False, context_fn=context_fn, **kwargs)


def _rewinding(function: Callable[..., Any], tracker: Any) -> Callable[..., Any]:
    """Each call after the first has the first one's random numbers. As a context_fn, this would rule out `debug`."""
    first_states = None

    def run(*args: Any, **kwargs: Any) -> Any:
        nonlocal first_states
        states = tracker.get_states()
        if first_states is None:
            first_states = states
            return function(*args, **kwargs)
        tracker.set_states(dict(first_states))
        try:
            return function(*args, **kwargs)
        finally:
            tracker.set_states(states)

    return run


def _generator() -> torch.Generator:
    if not torch.cuda.is_available():
        return torch.default_generator
    index = torch.cuda.current_device()  # which creates them
    return torch.cuda.default_generators[index]


class CudaRNGStatesTracker:
    """Named states of the current GPU's random numbers, or of the CPU's where there is no GPU."""

    def __init__(self) -> None:
        self._states: dict[str, Tensor] = {}

    def reset(self) -> None:
        self._states = {}

    def get_states(self) -> dict[str, Tensor]:
        return dict(self._states)

    def set_states(self, states: dict[str, Tensor]) -> None:
        self._states = dict(states)

    def add(self, name: str, seed: int) -> None:
        if name in self._states:
            raise ValueError(f"the tracker has a state named {name!r} already")
        self._states[name] = torch.Generator(_generator().device).manual_seed(seed).get_state()

    @contextlib.contextmanager
    def fork(self, name: str = "model-parallel-rng") -> Iterator[None]:
        """Within it, random numbers come from that state."""
        if name not in self._states:
            raise ValueError(f"the tracker has no state named {name!r}; add one first")
        generator = _generator()
        outer = generator.get_state()
        generator.set_state(self._states[name])
        try:
            yield
        finally:
            self._states[name] = generator.get_state()
            generator.set_state(outer)
