"""Points a layer's call at its parameters and scales."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._structs import LayerCall
from ._abi import address
from ._casting import Casting
from ._layer import Layer
from ._linear_plan import LinearPlan
from ._norm_plan import NormPlan

_Tensors = Sequence[Tensor | None]
_Part = tuple[slice, int]  # of a projection's tensors among those kept, and its scale's offset
_cast_weight_of = operator.attrgetter("cast_weight")


def layouts_of(tensors: Sequence[Tensor | None]) -> list[tuple[Any, ...]]:
    """Autograd does not notice when a parameter gets new data, and the kernels would read past its end."""
    return [(one.shape, one.is_contiguous(), one.dtype, one.device) for one in tensors if one is not None]


class Forward(NamedTuple):
    call: LayerCall  # to be copied, and not changed
    held: Sequence[Tensor]  # that the call reads
    kept: Sequence[Tensor | None]  # for the backward pass
    places: Sequence[_Part]
    layouts: Sequence[tuple[Any, ...]]  # of `kept`


class Operands:
    """Their shapes and dtypes stay the same for as long as their Layer serves. Their memory may change."""

    def __init__(
        self, layer: Layer, call: LayerCall, is_fp8: bool, needs: Sequence[bool], needs_x_grad: bool, dtype: torch.dtype
    ) -> None:
        """Fills what stays the same in `call`."""
        self._call = call
        self._of_documents = len(layer.heads.tensors) if layer.heads else 0
        self._norms = [NormPlan(norm, 2 * at, dtype, call.norms[at]) for at, norm in enumerate(layer.norms)]
        self.linears: list[LinearPlan] = []
        first = self.of_norms = 2 * len(layer.norms)
        for projection, views in zip(layer.projections, call.linears, strict=False):
            self.linears.append(linear := LinearPlan(projection, first, needs, dtype))
            linear.describe(views, is_fp8, needs_x_grad)
            first = linear.adapters.stop
        self._keeps_casts = any(linear.keeps_cast for linear in self.linears)
        self._casts_anew = [one.projection.scaler for one in self.linears if is_fp8 and not one.keeps_cast]
        self._last: tuple[object, Forward] | None = None

    def for_forward(self, casting: Casting | None, operands: _Tensors, documents: _Tensors) -> Forward:
        """The last result serves again while nothing has moved, unless it points at a copy of a parameter."""
        for scaler in filter(_cast_weight_of, self._casts_anew):
            scaler.cast_weight = None
        given = [operand for operand in operands if operand is not None]
        key = casting and casting.forward_tables(), *map(Tensor.data_ptr, given), *map(Tensor.is_contiguous, given)
        last = self._last
        if last is not None and last[0] == key:
            return last[1]
        forward = self._new_forward(casting, operands, documents)
        is_in_place = set(map(id, (*forward.held, *forward.kept))) <= set(map(id, (None, *given)))
        self._last = (key, forward) if is_in_place and not self._keeps_casts else None
        return forward

    def for_backward(
        self, casting: Casting | None, kept: Sequence[Tensor | None], places: Sequence[_Part]
    ) -> tuple[LayerCall, list[object]]:
        """With no scales but those of weights that are cast already. Also gives what it reads, to be held."""
        held = []
        call = self._new_call(kept[self.of_norms : self.of_norms + self._of_documents])
        for norm, views in zip(self._norms, call.norms, strict=False):
            norm.backward(views, kept)
        for linear, views, (place, offset) in zip(self.linears, call.linears, places, strict=False):
            held.append(linear.point_at_weight(views, kept[place], offset, casting))
        return call, held

    def _new_forward(self, casting: Casting | None, operands: _Tensors, documents: _Tensors) -> Forward:
        call = self._new_call(documents)
        kept: list[Tensor | None] = []
        for norm, views in zip(self._norms, call.norms, strict=False):
            kept += norm.forward(views, operands)
        kept += documents
        held: list[Tensor] = []
        places = []
        for linear, views in zip(self.linears, call.linears, strict=False):
            tensors, offset = linear.forward(views, casting, operands, held)
            places.append((slice(len(kept), len(kept) + len(tensors)), offset))
            kept += tensors
        return Forward(call, held, kept, places, layouts_of(kept))

    def _new_call(self, documents: Sequence[Tensor | None]) -> LayerCall:
        call = LayerCall.from_buffer_copy(self._call)
        if documents:
            call.attention.starts, call.attention.rotary_table, call.attention.positions = map(address, documents)
        return call
