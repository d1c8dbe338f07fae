"""Decides how one call of a layer casts its tensors, and lets a recomputation of that call cast them alike."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from .._structs import E4M3, E5M2, Casts, GroupedCall, LayerCall, Scaling
from ..common.recipe import DelayedScaling, Float8BlockScaling, Float8CurrentScaling, Format, Recipe
from . import _updates
from ._autocast import Settings, current_settings
from ._calls import surroundings
from ._devices import announce, notice
from ._passes import expects_backward, is_hidden_from_autograd, is_in_backward, may_be_in_checkpoint
from ._scaler import BACKWARD, FORWARD, GRAD, INPUT, ROW_BYTES, WEIGHT, Scaler, Shared, fresh_table, known, shared_by


@dataclass(slots=True)
class Casting:
    recipe: Recipe
    group: Any
    scalers: Sequence[Scaler]
    scaling: int  # of the forward pass
    trains: bool  # its amaxes go to the histories
    tables: Tensor | None = None  # a copy of each scaler's table, which outlasts an update
    casts: int = Casts.TENSORS
    saves_scales: bool = False  # the kernels keep those of the forward pass, so the backward one needs no `tables`
    is_replay: bool = False
    expects_backward: bool = field(default_factory=expects_backward)
    # Where the scale of each weight lies that was cast for several micro-batches: tables, and an offset in bytes.
    weight_scales: dict[Scaler, tuple[Tensor, int]] = field(default_factory=dict)
    mode: tuple[int, ...] = field(init=False)  # all that the kernels are told
    ids: tuple[int, ...] = field(init=False)  # of the scalers

    @property
    def margin(self) -> int:
        return self.recipe.margin if isinstance(self.recipe, DelayedScaling) else 0

    def __post_init__(self) -> None:
        recipe = self.recipe
        self.ids = tuple(map(id, self.scalers))
        self.mode = (
            self.casts,
            self.scaling,
            self.margin,
            E5M2 if recipe.fp8_format is Format.HYBRID else E4M3,
            not recipe.fp8_gemm_fprop.use_split_accumulator,
            not recipe.fp8_gemm_dgrad.use_split_accumulator,
            not recipe.fp8_gemm_wgrad.use_split_accumulator,
            self.saves_scales,
        )

    def describe(self, call: LayerCall | GroupedCall) -> None:
        call.casts, call.scaling, call.margin, call.grad_format = self.mode[:4]
        call.fast_forward, call.fast_input_grad, call.fast_weight_grad = self.mode[4:7]

    def offset_of(self, scaler: Scaler, row: int) -> int:
        return ROW_BYTES * (3 * self.scalers.index(scaler) + row)

    def shared(self) -> Shared:
        return known.get(self.ids) or shared_by(self.scalers)

    def copy_tables(self) -> None:
        if self.tables is None and self.casts == Casts.TENSORS:
            self.tables = torch.cat([scaler.table for scaler in self.scalers])

    def forward_tables(self) -> tuple[int, ...]:
        """The addresses that `forward_scales` depends on."""
        if self.scaling == Scaling.RECORD:
            return self.shared().addresses
        return () if self.tables is None else (self.tables.data_ptr(),)

    def forward_scales(self, scaler: Scaler) -> tuple[int | None, int | None]:
        """Of the input and the weight."""
        if self.scaling == Scaling.RECORD:
            start = scaler.table.data_ptr()
        elif self.tables is not None:
            start = self.tables.data_ptr() + self.offset_of(scaler, INPUT)
        else:
            return None, None
        return start, start + ROW_BYTES * WEIGHT

    def end_forward(self) -> None:
        if not self.is_replay:
            self._end(FORWARD, self.scaling, self.tables)

    def backward_scaling(self) -> int:
        """Another recipe or a loaded state may have come between the two passes."""
        form, calibrated, _ = self.shared()
        formats = self.recipe.fp8_format
        if not self.trains or not (form[0] is formats if form else all(one.formats is formats for one in self.scalers)):
            return Scaling.CURRENT
        return Scaling.RECORD if BACKWARD in calibrated else Scaling.CALIBRATE

    def backward_scales(self, tables: Tensor | None, scaler: Scaler, scaling: int) -> tuple[int | None, ...]:
        """Of the input, the weight and the gradient."""
        if tables is None:
            return None, None, None
        copied = tables.data_ptr() + self.offset_of(scaler, INPUT)
        of_grad = scaler.table.data_ptr() if scaling == Scaling.RECORD else copied
        return copied, copied + ROW_BYTES * WEIGHT, of_grad + ROW_BYTES * GRAD

    def start_backward(self, call: LayerCall, tables: Tensor | None, scalers: Sequence[Scaler]) -> Tensor | None:
        """Points the call at the scales that it lacks, and gives the tables for `end_backward`."""
        scaling = call.scaling = self.backward_scaling()
        if self.saves_scales and scaling == Scaling.RECORD:
            addresses = (self.shared() if scalers is self.scalers else shared_by(scalers)).addresses
            for address, views in zip(addresses, call.linears, strict=False):
                views.grad_scale = address + ROW_BYTES * GRAD
            return None
        if self.saves_scales:
            tables = _fresh_tables(self.recipe.fp8_format, len(self.scalers), scalers[0].table.device).clone()
        for scaler, views in zip(scalers, call.linears, strict=False):
            of_input, of_weight, views.grad_scale = self.backward_scales(tables, scaler, scaling)
            if not self.saves_scales:
                views.input_scale, views.weight_scale = of_input, views.weight_scale or of_weight
        return tables

    def end_backward(self, tables: Tensor | None, scaling: int) -> None:
        if scaling != Scaling.CURRENT:
            self._end(BACKWARD, scaling, tables)
            _updates.after_backward()

    def skip(self) -> None:
        """For a call with no rows. Other ranks may have some, and will want to share this layer's amaxes."""
        for rows in (FORWARD, BACKWARD):
            self._end(rows, Scaling.FROZEN, None)

    def _end(self, rows: range, scaling: int, tables: Tensor | None) -> None:
        if not self.trains or not isinstance(self.recipe, DelayedScaling):
            return
        if scaling == Scaling.CALIBRATE and tables is not None:
            for scaler, table in zip(self.scalers, tables.split(3), strict=True):
                scaler.record(rows, table)
        _updates.add(self.scalers, rows, self.recipe, self.group)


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


def _is_ready(scalers: Sequence[Scaler], device: torch.device, recipe: DelayedScaling, trains: bool) -> bool:
    """Suits them to the call, and says whether their forward scales are calibrated."""
    form, calibrated, _ = shared_by(scalers)
    if form == (recipe.fp8_format, recipe.amax_history_len, device):
        return FORWARD in calibrated
    for scaler in scalers:
        scaler.suit(recipe, device) if trains else scaler.move_to(device)
    return all(FORWARD in scaler.calibrated and scaler.formats is recipe.fp8_format for scaler in scalers)


def _plan(
    scalers: Sequence[Scaler], device: torch.device, settings: Settings, trains: bool, may_repeat: bool = True
) -> Casting | None:
    recipe = _recipe_on(device, settings.recipe)
    if recipe is None:
        return None
    if isinstance(recipe, Float8BlockScaling):
        return Casting(recipe, None, scalers, Scaling.CURRENT, False, casts=Casts.BLOCKS)
    if not isinstance(recipe, DelayedScaling):
        trains = False
    elif _is_ready(scalers, device, recipe, trains):
        if trains and not may_repeat:
            return Casting(recipe, settings.group, scalers, Scaling.RECORD, trains, saves_scales=True)
        casting = Casting(recipe, settings.group, scalers, Scaling.RECORD if trains else Scaling.FROZEN, trains)
        casting.copy_tables()
        return casting
    tables = _fresh_tables(recipe.fp8_format, len(scalers), device).clone()
    return Casting(recipe, settings.group, scalers, Scaling.CALIBRATE if trains else Scaling.CURRENT, trains, tables)


def _joined(originals: Sequence[Casting], scalers: Sequence[Scaler]) -> Casting:
    """A hook has come or gone since the first pass, so the modules run in other groups."""
    parts = [
        casting.tables.split(3)[casting.scalers.index(scaler)]
        for casting, scaler in zip(originals, scalers, strict=True)
        if casting.tables is not None
    ]
    weight_scales = {scaler: scale for casting in originals for scaler, scale in casting.weight_scales.items()}
    tables = torch.cat(parts) if parts else None
    return replace(originals[0], scalers=scalers, tables=tables, weight_scales=weight_scales)


def _replay(originals: Sequence[Any], scalers: Sequence[Scaler], has_backward: bool) -> Casting | None:
    casting: Casting | None = originals[0]
    if casting is None:
        return None
    if casting.trains and not has_backward:
        raise RuntimeError(
            "a layer in training mode ran under no_grad in a reentrant checkpoint, which hides that, so the call has "
            "changed its DelayedScaling scales. Use te.checkpoint or use_reentrant=False, or put the layer in eval mode"
        )
    if casting.scalers != scalers:
        casting = _joined(originals, scalers)
    if casting.trains and is_in_backward():
        _updates.after_backward()
    if casting.tables is None or casting.scaling in (Scaling.RECORD, Scaling.FROZEN):
        return replace(casting, scaling=Scaling.FROZEN, is_replay=True)
    tables = _fresh_tables(casting.recipe.fp8_format, len(scalers), casting.tables.device).clone()
    return replace(casting, tables=tables, is_replay=True)


def _off_tape(scalers: Sequence[Scaler], device: torch.device, settings: Settings, trains: bool) -> Casting | None:
    """For a call that may be in a checkpoint, and that no tape holds."""
    calls = scalers[0].calls
    if not is_in_backward():
        casting = _plan(scalers, device, settings, trains)
        calls.is_untracked |= casting is not None
        return casting
    if calls.is_untracked:
        raise RuntimeError(
            "a layer is recomputed in a way that Octavo cannot follow, so the FP8 scales of its first pass are not "
            "known. Use te.checkpoint, and within it no_grad in place of inference_mode"
        )
    return _plan(scalers, device, settings, trains=False)


def record_amaxes(scaler: Scaler, settings: Settings, x: Tensor | None, weight: Tensor) -> None:
    """For a GEMM under `calibrating`. `x` is None if it has no rows."""
    assert settings.calibration is not None
    with torch.inference_mode(False), torch.no_grad():
        scaler.suit(settings.calibration, weight.device)
        for row, values in ((INPUT, x), (WEIGHT, weight)):
            if values is not None:
                scaler.observe(row, values.abs().amax())
    _updates.add([scaler], FORWARD, settings.calibration, settings.group)


class Repeats:
    """Gives a layer's training calls one Casting, for as long as nothing that decided it changes."""

    def __init__(self) -> None:
        self._last: tuple[Casting, Shared] | None = None

    def casting_for(
        self, scalers: Sequence[Scaler], device: torch.device, training: bool, default: Settings
    ) -> Casting | None:
        """Nothing may copy its tables."""
        if self._last is not None and training and torch.is_grad_enabled():
            (last, shared), settings = self._last, current_settings() or default
            is_same = last.recipe is settings.recipe and last.group is settings.group and known.get(last.ids) is shared
            if is_same and not (is_in_backward() or may_be_in_checkpoint()):
                _updates.forget_backward()
                return last
        casting = casting_for(scalers, device, training, default)
        self._last = (casting, casting.shared()) if casting is not None and casting.saves_scales else None
        return casting


def casting_for(scalers: Sequence[Scaler], device: torch.device, training: bool, default: Settings) -> Casting | None:
    """None for no FP8. `default` holds outside any autocast."""
    settings, in_backward = current_settings() or default, is_in_backward()
    if not in_backward:
        _updates.forget_backward()
        if not may_be_in_checkpoint():
            return _plan(scalers, device, settings, training and torch.is_grad_enabled(), may_repeat=False)
    # Inference mode looks like an autograd function, and to search the stack would slow all inference.
    if torch.is_inference_mode_enabled():
        return _off_tape(scalers, device, settings, trains=False)

    recording, has_backward, repeated, run = surroundings()
    has_backward = torch.is_grad_enabled() or (has_backward and is_hidden_from_autograd())
    if repeated is not None and all(scaler.calls in repeated for scaler in scalers):
        originals = [repeated.next(scaler.calls, run) for scaler in scalers]
        casting = _replay(originals, scalers, has_backward)
    else:
        plan = _off_tape if in_backward or not recording else _plan
        casting = plan(scalers, device, settings, training and has_backward)
        originals = [casting] * len(scalers)
    for tape in recording:
        for scaler, original in zip(scalers, originals, strict=True):
            tape.add(scaler.calls, original)
    return casting
