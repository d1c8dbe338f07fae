"""The C++ layers as one autograd function.

A small model's step is bound by Python. So a Plan works out once all that stays the same from call to call.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._structs import ACTIVATIONS, PADDING, AttentionViews, Kind, LayerCall
from . import _abi
from ._abi import address
from ._casting import Casting
from ._layer import Layer
from ._operands import Operands, layouts_of
from ._replays import MOST_VALUES, Replays


def run_layer(layer: Layer, x: Tensor, casting: Casting | None = None) -> Tensor:
    """`x` is BF16 or FP32, and not empty."""
    y: Tensor = _Function.apply((layer, casting, torch.is_grad_enabled()), x, *layer.operands)
    return y


def refuse_second_order() -> None:
    """In a backward pass that autograd cannot follow.

    An error that waited for the second pass would need edges to the layer's inputs, which are not kept. Without them
    autograd may skip it, and drop the term.
    """
    if torch.is_grad_enabled():
        raise NotImplementedError(
            "Octavo's layers have no second derivatives, so create_graph=True cannot pass through one. Use PyTorch's "
            "own layers there; convert leaves those that skip names"
        )


class _VectorGrads:
    """The gradients of the gains and the biases, which share one buffer."""

    def __init__(self, sizes: Sequence[int], dtypes: set[torch.dtype]) -> None:
        self._sizes, self._padded = sizes, [_abi.padded(size) for size in sizes]
        self._dtype = torch.bfloat16 if dtypes == {torch.bfloat16} else torch.float32

    def describe(self, call: LayerCall, norms: int) -> None:
        *starts, call.vector_grads_size = itertools.accumulate(self._padded, initial=0)
        call.vector_grads_dtype = _abi.DTYPES[self._dtype]
        places = [(views, name) for views in call.norms[:norms] for name in ("gain_grad", "bias_grad")]
        places += [(views, "bias_grad") for views in call.linears]
        for (views, name), start, size in zip(places, starts, self._sizes, strict=False):
            setattr(views, name, start if size else -1)

    def new(self, call: LayerCall, device: torch.device) -> Tensor:
        buffer = torch.empty(call.vector_grads_size, dtype=self._dtype, device=device)
        call.vector_grads = buffer.data_ptr() if call.vector_grads_size else None
        return buffer

    def results(self, buffer: Tensor) -> list[Tensor | None]:
        parts = zip(buffer.split_with_sizes(self._padded), self._sizes, strict=True)
        return [None if not size else part[:size] if size % PADDING else part for part, size in parts]


class _Plan:
    """It keeps no Layer, since its Layer keeps it, and a cycle would hold the parameters for the garbage collector."""

    def __init__(self, layer: Layer, x: Tensor, casting: Casting | None, needs_x: bool, needs: Sequence[bool]) -> None:
        cols, heads = x.shape[-1], layer.heads
        self.device, self.dtype, self.rows = x.device, x.dtype, x.shape[:-1]
        self.has_backward, self.gives_x_grad = needs_x or any(needs), needs_x
        self.needs_x_grad = needs_x or (any(needs) and (layer.kind != Kind.LINEAR or bool(layer.norms)))
        call = self.call = LayerCall(x.numel() // cols, cols, layer.y_cols, dtype=_abi.DTYPES[x.dtype])
        call.kind, call.activation = layer.kind, ACTIVATIONS[layer.activation]
        call.adds_x, call.for_backward = layer.adds_x, self.has_backward
        if casting is not None:
            casting.describe(call)
            call.saves_scales = casting.saves_scales
        if heads is not None:
            call.attention = AttentionViews(*heads[:5], window=heads.window, has_head_norms=layer.has_head_norms)
            call.attention.rotary_positions = 0 if heads.rotary_table is None else len(heads.rotary_table)

        self.operands = Operands(layer, call, casting is not None, needs, self.needs_x_grad, x.dtype)
        self.linears, of_norms = self.operands.linears, self.operands.of_norms
        self._scalers = layer.scalers
        self.reads_y = layer.kind == Kind.CORE_ATTENTION
        self.reads_x = bool(layer.norms) or self.reads_y or (casting is None and bool(call.linears[0].weight_grad))
        sizes = [size * needs[2 * at + part] for at, size in enumerate(layer.norm_sizes(cols)) for part in (0, 1)]
        sizes += [one.projection.outputs * one.needs_bias_grad for one in self.linears]
        vectors = [*layer.operands[:of_norms], *(bias for one in layer.projections for bias in one.biases)]
        self.vector_grads = _VectorGrads(sizes, {vector.dtype for vector in vectors if vector is not None})
        self.vector_grads.describe(call, len(layer.norms))
        self.scratch_bytes: dict[object, int] = {}
        is_bound_by_launches = bool(self.linears) and x.numel() <= MOST_VALUES
        self._run = Replays().run if is_bound_by_launches else functools.partial(_abi.run, "run_layer")

    def _measured(self, call: LayerCall, variant: object) -> int:
        if variant not in self.scratch_bytes:
            scratch_bytes = _abi.measure("run_layer", self.device, call)
            self.call.saved_bytes = call.saved_bytes
            self.scratch_bytes[variant] = scratch_bytes
        call.saved_bytes = self.call.saved_bytes
        return self.scratch_bytes[variant]

    def forward(
        self, context: Any, layer: Layer, casting: Casting | None, x: Tensor, operands: Sequence[Any]
    ) -> Tensor:
        documents = () if layer.heads is None else layer.heads.tensors
        pointed, x = self.operands.for_forward(casting, operands, documents), _abi.ready(x, self.dtype)
        call = LayerCall.from_buffer_copy(pointed.call)
        y = _abi.matrix(self.rows, call.y_cols, self.dtype, self.device)
        call.x, call.y = x.data_ptr(), y.data_ptr()
        scratch_bytes = self._measured(call, "forward")
        saved = _abi.memory(call.saved_bytes, self.device)
        call.saved = saved.data_ptr()
        self._run(self.device, scratch_bytes, call)

        if casting is not None:
            casting.end_forward()
        if self.has_backward:
            tables = None if casting is None else casting.tables
            read = x if self.reads_x else None
            context.save_for_backward(saved, y if self.reads_y else None, tables, read, *pointed.kept)
            context.plan, context.notes = self, (casting, pointed.places, [*layouts_of([read]), *pointed.layouts])
        return _abi.unpadded(y, call.y_cols)

    def backward(self, context: Any, y_grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, y, tables, x, *kept = context.saved_tensors
        casting, places, layouts = context.notes
        if layouts_of([x, *kept]) != layouts:
            raise RuntimeError("a parameter's dtype, shape or device has changed since this layer's forward pass")
        call, _held = self.operands.for_backward(casting, kept, places)
        if casting is not None:
            tables = casting.start_backward(call, tables, self._scalers)
        scaling, of_norms = call.scaling, self.operands.of_norms
        y_grad = _abi.ready(y_grad, self.dtype)
        x_grad = _abi.matrix(self.rows, call.x_cols, self.dtype, self.device) if self.needs_x_grad else None
        call.x, call.y, call.saved = address(x) or _abi.ANY_ADDRESS, address(y), saved.data_ptr()
        call.y_grad, call.x_grad = y_grad.data_ptr(), address(x_grad)
        vectors = self.vector_grads.new(call, self.device)

        weight_grads, adapter_grads, variant = [], [], [scaling]
        for linear, views in zip(self.linears, call.linears, strict=False):
            weight_grads.append(linear.point_at_grad(views, self.device))
            adapter_grads.append(linear.point_at_adapter_grads(views, self.device) if views.adapter_rank else [])
            variant += views.weight_grad_dtype, views.adds_weight_grad
        self._run(self.device, self._measured(call, tuple(variant)), call)

        vector_grads = self.vector_grads.results(vectors)
        x_grad = _abi.unpadded(x_grad, call.x_cols) if x_grad is not None and self.gives_x_grad else None
        grads = [None, x_grad, *vector_grads[:of_norms]]
        for index, linear in enumerate(self.linears):
            grads += linear.grads(vector_grads[of_norms + index], weight_grads[index]) + adapter_grads[index]
        if casting is not None:
            casting.end_backward(tables, scaling)
        return tuple(grads)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, job: tuple[Layer, Casting | None, bool], x: Tensor, *operands: Any) -> Tensor:
        layer, casting, grad_enabled = job
        needs = context.needs_input_grad if grad_enabled else (False,) * (2 + len(operands))
        key = needs, None if casting is None else casting.mode, torch._C._get_deterministic_algorithms()
        plan: _Plan | None = layer.plans.get(key)
        if plan is None:
            plan = layer.plans[key] = _Plan(layer, x, casting, needs[1], needs[2:])
        return plan.forward(context, layer, casting, x, operands)

    @staticmethod
    def backward(context: Any, y_grad: Tensor) -> Any:
        refuse_second_order()
        return context.plan.backward(context, y_grad)
