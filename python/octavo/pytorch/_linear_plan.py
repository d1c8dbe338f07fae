"""One projection's part in a call of a C++ layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._structs import F32, LinearViews
from . import _abi
from ._casting import Casting
from ._projection import Projection, add_to_main_grad, replaces_main_grad


class LinearPlan:
    """It keeps no tensor of a call: those go through autograd, which may drop them."""

    def __init__(self, projection: Projection, first: int, needs: Sequence[bool], dtype: torch.dtype) -> None:
        """Its operands start at `first`."""
        middle = first + len(projection.biases)
        self.projection, self.dtype = projection, dtype
        self.biases, self.weights = slice(first, middle), slice(middle, middle + len(projection.weights))
        self.adapters = slice(self.weights.stop, self.weights.stop + 2 * len(projection.adapters))
        self.needs_adapter_grads = any(needs[self.adapters])
        self.needs_bias_grad, self.needs_weight_grads = any(needs[self.biases]), needs[self.weights]
        self.grad_dtype = projection.grad_dtype(dtype)

    def describe(self, views: LinearViews, is_fp8: bool, needs_x_grad: bool) -> None:
        projection = self.projection
        self.is_kept = needs_x_grad and projection.allows_copies
        self.is_read_again = needs_x_grad and not projection.allows_copies
        self.keeps_cast = is_fp8 and projection.keeps_cast
        self.weight_dtype = projection.grad_dtype(torch.bfloat16) if is_fp8 else self.dtype
        views.inputs, views.outputs = projection.inputs, projection.outputs
        views.weight_dtype, views.weight_grad_dtype = _abi.DTYPES[self.weight_dtype], _abi.DTYPES[self.grad_dtype]
        views.weight_grad = _abi.ANY_ADDRESS if any(self.needs_weight_grads) else None
        views.saves_transposed = is_fp8 and self.is_kept and not self.keeps_cast
        for (a, b, factor, first), own in zip(projection.adapters, views.adapters, strict=False):
            views.adapter_dtype, views.adapter_rank, views.adapter_factor = _abi.DTYPES[a.dtype], len(a), factor
            own.first, own.outputs = first, len(b)

    def forward(
        self, views: LinearViews, casting: Casting | None, operands: Sequence[Any], held: list[Any]
    ) -> tuple[Sequence[Any], int]:
        """Adds to `held` what the call reads. Gives what the backward pass needs: tensors, and its scale's offset."""
        projection, weights = self.projection, operands[self.weights]
        if projection.biases:
            held.append(bias := _abi.ready(projection.joined(operands[self.biases]), self.dtype))
            views.bias = bias.data_ptr()
        if projection.adapters:
            held += (matrices := [matrix.contiguous() for matrix in operands[self.adapters]])
            for own, a, b in zip(views.adapters, matrices[::2], matrices[1::2], strict=False):
                own.a, own.b = a.data_ptr(), b.data_ptr()
        if casting is not None:
            of_input, views.weight_scale = casting.forward_scales(projection.scaler)
            views.input_scale = views.grad_scale = of_input
            if self.keeps_cast:
                cast = projection.kept_cast(casting, weights)
                views.rowwise = cast.rowwise.data_ptr()
                views.weight_scale = None if cast.tables is None else cast.tables.data_ptr() + cast.offset
                return (cast.transposed if self.is_kept else None, cast.tables), cast.offset
        if own := projection.own_cast(casting, weights):
            held += own
            views.rowwise, views.weight_scale = map(Tensor.data_ptr, own)
            return weights if self.is_read_again else (), 0
        held.append(weight := _abi.ready(projection.joined(weights), self.weight_dtype))
        views.weight = weight.data_ptr()
        return weights if self.is_read_again else (weight,) if casting is None and self.is_kept else (), 0

    def point_at_weight(self, views: LinearViews, kept: Sequence[Any], offset: int, casting: Casting | None) -> object:
        """For the backward pass. Gives it, for the caller to hold."""
        if self.keeps_cast:
            views.transposed = _abi.address(kept[0])
            views.weight_scale = None if kept[1] is None else kept[1].data_ptr() + offset
            return None
        if not kept:
            views.weight = _abi.ANY_ADDRESS if casting is None else None
            return None
        if own := self.projection.own_cast(casting, kept):
            views.rowwise, views.weight_scale = map(Tensor.data_ptr, own)
            return own
        weight: Tensor = _abi.ready(self.projection.joined(kept), self.weight_dtype) if self.is_read_again else kept[0]
        views.weight = weight.data_ptr()
        return weight

    def point_at_grad(self, views: LinearViews, device: torch.device) -> Tensor | None:
        """Gives new memory for the weight's gradient, if that needs any."""
        projection = self.projection
        if not views.weight_grad:
            return None
        if projection.has_main_grad and (target := projection.direct_main_grad(self.dtype)) is not None:
            views.weight_grad, views.weight_grad_dtype = target.data_ptr(), _abi.DTYPES[target.dtype]
            views.adds_weight_grad = not replaces_main_grad(projection.weights[0])
            return None
        grad = _abi.matrix((projection.outputs,), projection.inputs, self.grad_dtype, device)
        views.weight_grad = grad.data_ptr()
        return grad

    def point_at_adapter_grads(self, views: LinearViews, device: torch.device) -> list[Tensor | None]:
        """Gives new memory for them."""
        grads: list[Tensor | None] = []
        for own in views.adapters[: len(self.projection.adapters)]:
            shapes = (views.adapter_rank, views.inputs), (own.outputs, views.adapter_rank)
            dtype = torch.float32 if views.adapter_dtype == F32 else torch.bfloat16
            grads += (
                torch.empty(shape, dtype=dtype, device=device) if self.needs_adapter_grads else None for shape in shapes
            )
            own.a_grad, own.b_grad = map(_abi.address, grads[-2:])
        return grads

    def grads(self, bias_grad: Tensor | None, grad: Tensor | None) -> list[Tensor | None]:
        """Of its biases and weights."""
        projection = self.projection
        of_biases = [None] * len(projection.biases) if bias_grad is None else projection.parted(bias_grad)
        parts: Sequence[Tensor | None] = [None] * len(projection.weights)
        if grad is not None:
            parts = projection.parted(_abi.unpadded(grad, projection.inputs))
        if projection.has_main_grad:
            triples = zip(projection.weights, parts, self.needs_weight_grads, strict=True)
            parts = [add_to_main_grad(weight, part) if needed else None for weight, part, needed in triples]
        return [*of_biases, *parts]
