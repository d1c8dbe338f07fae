"""Turns FP8 on and off for the layers that a thread calls."""

import contextlib
import threading
from dataclasses import dataclass
from typing import Any

from ..common.recipe import DelayedScaling, Recipe, checked
from . import _updates
from ._abi import never_compiled
from ._passes import is_in_backward


@dataclass(frozen=True)
class Settings:
    recipe: Recipe | None = None  # None where FP8 is off
    group: Any = None
    in_backward: bool = False  # a recomputation entered this autocast again
    calibration: DelayedScaling | None = None  # whose amaxes are recorded, even with FP8 off

    @property
    def records(self) -> bool:
        return self.recipe is not None or self.calibration is not None


class _Entered(threading.local):
    def __init__(self) -> None:
        self.stack: list[Settings] = []


_entered = _Entered()
_SWITCHES = (True, False, None)


def current_settings() -> Settings | None:
    return _entered.stack[-1] if _entered.stack else None


def depth() -> int:
    return len(_entered.stack)


def calibration() -> Settings | None:
    """The current settings, if they calibrate."""
    stack = _entered.stack
    return stack[-1] if stack and stack[-1].calibration else None


def get_default_recipe() -> Recipe:
    return DelayedScaling()


class autocast(contextlib.ContextDecorator):
    """Within it, the layers' GEMMs run in FP8. The backward pass belongs outside, and follows its forward pass.

    Under DelayedScaling, the ranks of `amax_reduction_group` agree on their scales. By default that is all ranks.
    With `calibrating`, the layers record that recipe's forward amaxes even in evaluation and with FP8 off.
    """

    @never_compiled
    def __init__(
        self,
        enabled: bool = True,
        calibrating: bool = False,
        recipe: Recipe | None = None,
        amax_reduction_group: Any = None,
    ) -> None:
        if enabled not in _SWITCHES or calibrating not in _SWITCHES:
            name, value = ("calibrating", calibrating) if enabled in _SWITCHES else ("enabled", enabled)
            raise TypeError(
                f"{name} is a {type(value).__name__}, and must be True or False; pass a recipe by name, as in "
                "autocast(recipe=...) or fp8_autocast(fp8_recipe=...)"
            )
        chosen = checked(get_default_recipe() if recipe is None else recipe) if enabled or calibrating else None
        self._recipe = chosen if enabled else None
        self._calibration = chosen if calibrating and isinstance(chosen, DelayedScaling) else None
        self._group = amax_reduction_group

    @never_compiled
    def __enter__(self) -> None:
        _entered.stack.append(Settings(self._recipe, self._group, is_in_backward(), self._calibration))

    @never_compiled
    def __exit__(self, failure: object, *_: object) -> None:
        ended = _entered.stack.pop()
        # After an exception other ranks may not come to the collective, so the amaxes wait for the next update.
        is_last = ended.records and not any(outer.records for outer in _entered.stack)
        if failure is None and not ended.in_backward and is_last:
            _updates.run(forward_only=True)


def fp8_autocast(
    enabled: bool = True, calibrating: bool = False, fp8_recipe: Recipe | None = None, fp8_group: Any = None
) -> autocast:
    """`autocast` by its older names."""
    return autocast(enabled, calibrating, fp8_recipe, fp8_group)
