"""Decides how one call of a layer casts its tensors, and lets a recomputation of that call cast them alike."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common.recipe import DelayedScaling, Float8BlockScaling, Float8CurrentScaling, Format, Recipe
from . import _updates
from ._abi import E4M3, E5M2, Casts, LayerCall, Scaling
from ._autocast import Settings, current_settings, expects_backward, is_hidden_from_autograd, is_in_backward
from ._devices import announce, notice
from ._scaler import BACKWARD, FORWARD, GRAD, ROW_BYTES, Scaler, fresh_table


@dataclass(frozen=True)
class Casting:
    recipe: Recipe
    group: Any
    scalers: Sequence[Scaler]
    scaling: int  # of the forward pass
    trains: bool  # its amaxes go to the histories
    tables: Tensor | None  # a copy of each scaler's table, which outlasts an update; None under block scales
    is_replay: bool = False
    expects_backward: bool = field(default_factory=expects_backward)

    @property
    def casts(self) -> int:
        return Casts.BLOCKS if self.tables is None else Casts.TENSORS

    @property
    def margin(self) -> int:
        return self.recipe.margin if isinstance(self.recipe, DelayedScaling) else 0

    def describe(self, call: LayerCall) -> None:
        recipe = self.recipe
        call.casts, call.scaling, call.margin = self.casts, self.scaling, self.margin
        call.grad_format = E5M2 if recipe.fp8_format is Format.HYBRID else E4M3
        call.fast_forward = not recipe.fp8_gemm_fprop.use_split_accumulator
        call.fast_input_grad = not recipe.fp8_gemm_dgrad.use_split_accumulator
        call.fast_weight_grad = not recipe.fp8_gemm_wgrad.use_split_accumulator

    def offset_of(self, scaler: Scaler, row: int) -> int:
        return ROW_BYTES * (3 * self.scalers.index(scaler) + row)

    def copied_scale(self, tables: Tensor | None, scaler: Scaler, row: int) -> int | None:
        return None if tables is None else tables.data_ptr() + self.offset_of(scaler, row)

    def forward_scale(self, scaler: Scaler, row: int) -> int | None:
        if self.scaling == Scaling.RECORD:
            return scaler.table.data_ptr() + ROW_BYTES * row
        return self.copied_scale(self.tables, scaler, row)

    def end_forward(self, scaler: Scaler) -> None:
        if not self.is_replay:
            self._end(scaler, FORWARD, self.scaling, self.tables)

    def backward_scaling(self) -> int:
        if not self._still_trains():
            return Scaling.CURRENT
        return Scaling.RECORD if all(BACKWARD in scaler.calibrated for scaler in self.scalers) else Scaling.CALIBRATE

    def grad_scale(self, tables: Tensor | None, scaler: Scaler, scaling: int) -> int | None:
        if scaling == Scaling.RECORD:
            return scaler.table.data_ptr() + ROW_BYTES * GRAD
        return self.copied_scale(tables, scaler, GRAD)

    def end_backward(self, tables: Tensor | None, scaler: Scaler, scaling: int) -> None:
        if self._still_trains():
            self._end(scaler, BACKWARD, scaling, tables)
            _updates.after_backward()

    def skip(self) -> None:
        """For a call with no rows. Other ranks may have some, and will want to share this layer's amaxes."""
        for scaler in self.scalers:
            for rows in (FORWARD, BACKWARD):
                self._end(scaler, rows, Scaling.FROZEN, None)

    def _still_trains(self) -> bool:
        """Another recipe or a loaded state may have come between the two passes."""
        return self.trains and all(scaler.formats is self.recipe.fp8_format for scaler in self.scalers)

    def _end(self, scaler: Scaler, rows: range, scaling: int, tables: Tensor | None) -> None:
        if not self.trains or not isinstance(self.recipe, DelayedScaling):
            return
        if scaling == Scaling.CALIBRATE and tables is not None:
            scaler.record(rows, tables[3 * self.scalers.index(scaler) :])
        _updates.add(scaler, rows, self.recipe, self.group)


class _Call(NamedTuple):
    number: int  # of the next autograd node
    is_hidden: bool  # from autograd, by a reentrant checkpoint
    casting: Casting | None


@functools.cache
def _fresh_tables(formats: Format, count: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return fresh_table(formats, device).repeat(count, 1)


def _recipe_on(device: torch.device, recipe: Recipe | None) -> Recipe | None:
    obstacles = announce(device)
    if obstacles.fp8:
        return None
    if isinstance(recipe, Float8BlockScaling) and obstacles.blocks:
        notice(f"Float8CurrentScaling stands in for Float8BlockScaling on {device}: {obstacles.blocks}.")
        return Float8CurrentScaling()
    return recipe


def _plan(scalers: Sequence[Scaler], device: torch.device, settings: Settings, trains: bool) -> Casting | None:
    recipe = _recipe_on(device, settings.recipe)
    if recipe is None:
        return None
    if isinstance(recipe, Float8BlockScaling):
        return Casting(recipe, None, scalers, Scaling.CURRENT, False, None)
    if not isinstance(recipe, DelayedScaling):
        trains = False
    else:
        for scaler in scalers:
            scaler.suit(recipe, device) if trains else scaler.move_to(device)
        if all(FORWARD in scaler.calibrated and scaler.formats is recipe.fp8_format for scaler in scalers):
            tables = torch.cat([scaler.table for scaler in scalers])
            return Casting(
                recipe, settings.group, scalers, Scaling.RECORD if trains else Scaling.FROZEN, trains, tables
            )
    tables = _fresh_tables(recipe.fp8_format, len(scalers), device).clone()
    return Casting(recipe, settings.group, scalers, Scaling.CALIBRATE if trains else Scaling.CURRENT, trains, tables)


def _original_of(calls: Sequence[_Call]) -> _Call:
    """A reentrant checkpoint's node is older than the calls in it. Otherwise a node in the region asks, a late one."""
    node = torch._C._current_autograd_node()
    number = calls[-1].number if node is None else node._sequence_nr()
    later = next((call for call in calls if call.number > number), None)
    if later is not None and later.is_hidden:
        return later
    return next((call for call in reversed(calls) if call.number <= number), calls[0])


def _replay(scalers: Sequence[Scaler], device: torch.device, settings: Settings) -> Casting | None:
    calls = list(scalers[0].calls)
    if settings.in_backward:
        wanted = _recipe_on(device, settings.recipe)
        calls = [call for call in calls if (call.casting and call.casting.recipe) == wanted]
    if not calls:
        return _plan(scalers, device, settings, trains=False)
    casting = _original_of(calls).casting
    if casting is None:
        return None
    if casting.trains:
        _updates.after_backward()
    if casting.tables is None or casting.scaling in (Scaling.RECORD, Scaling.FROZEN):
        return replace(casting, scaling=Scaling.FROZEN, is_replay=True)
    return replace(
        casting, tables=_fresh_tables(casting.recipe.fp8_format, len(scalers), device).clone(), is_replay=True
    )


def casting_for(scalers: Sequence[Scaler], device: torch.device, training: bool, default: Settings) -> Casting | None:
    """None for no FP8. `default` holds outside any autocast."""
    settings = current_settings() or default
    if is_in_backward():
        return _replay(scalers, device, settings)
    _updates.forget_backward()
    casting = _plan(scalers, device, settings, training and expects_backward())
    if expects_backward():
        scalers[0].calls.append(_Call(torch.autograd._get_sequence_nr(), is_hidden_from_autograd(), casting))
    return casting
