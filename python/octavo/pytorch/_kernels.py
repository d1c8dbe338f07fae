"""The C++ layers as one autograd function."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _abi
from ._abi import Kind, address
from ._casting import Casting
from ._projection import Projection, add_to_main_grad, replaces_main_grad
from ._scaler import INPUT


class Norm(NamedTuple):
    kind: str
    epsilon: float
    gain: Tensor
    bias: Tensor | None
    is_zero_centered: bool


class CausalHeads(NamedTuple):
    """Attention within documents, which are `longest` long unless their starts are given."""

    queries: int
    keys: int
    size: int
    documents: int
    longest: int
    window: int = 0
    starts: Tensor | None = None
    rotary_table: Tensor | None = None
    positions: Tensor | None = None


@dataclass
class Layer:
    kind: int
    y_cols: int
    norm: Norm | None = None
    projections: Sequence[Projection] = ()
    casting: Casting | None = None
    activation: str = "gelu"
    heads: CausalHeads | None = None
    adds_x: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        """`x` is BF16 or FP32, and not empty."""
        operands = [x, *((self.norm.gain, self.norm.bias) if self.norm else (None, None))]
        for projection in self.projections:
            operands += [None if projection.bias is None else projection.in_order(projection.bias), *projection.weights]
        y: Tensor = _Function.apply(self, torch.is_grad_enabled(), *operands)
        return y


class _Step:
    """One projection's part in a call. It keeps no activations: those go through autograd, which may drop them."""

    def __init__(self, layer: Layer, projection: Projection, views: _abi.LinearViews, needs: Sequence[bool]) -> None:
        self.projection, self.casting, self.views = projection, layer.casting, views
        self.needs_bias_grad, *self.needs_weight_grads = needs
        self.scale_offset = 0
        views.inputs, views.outputs = projection.inputs, projection.outputs
        views.weight_grad = _abi.ANY_ADDRESS if any(self.needs_weight_grads) else None

    def forward(self, queue: _abi.Queue, dtype: torch.dtype, operands: Sequence[Any], needs_x_grad: bool) -> list[Any]:
        """Gives the tensors that the call reads. The backward pass needs all but the first two."""
        projection, casting, views = self.projection, self.casting, self.views
        bias, *weights = operands
        bias = None if bias is None else _abi.ready(bias, dtype)
        views.bias = address(bias)
        originals = weights if projection.is_sharded and needs_x_grad else []
        is_kept = needs_x_grad and not originals
        if casting is None:
            weight = _abi.ready(projection.joined(weights), dtype)
            views.weight = weight.data_ptr()
            return [bias, weight, weight if is_kept else None, None, *originals]
        cast = projection.cast(queue, casting, weights, is_kept)
        self.scale_offset = cast.offset
        views.input_scale = views.grad_scale = casting.forward_scale(projection.scaler, INPUT)
        views.cast = _abi.CastWeight(self._weight_scale(cast.tables), address(cast.straight))
        return [bias, cast.straight, cast.transposed, cast.tables, *originals]

    def _weight_scale(self, tables: Tensor | None) -> int | None:
        return None if tables is None else tables.data_ptr() + self.scale_offset

    def backward(self, queue: _abi.Queue, dtype: torch.dtype, kept: Sequence[Any]) -> tuple[Tensor | None, ...]:
        """Gives the weight that the call reads, and new memory for its gradient if that needs any."""
        projection, casting, views = self.projection, self.casting, self.views
        weight, tables, *originals = kept
        if casting is None:
            weight = _abi.ready(projection.joined(originals), dtype) if originals else weight
            views.weight = address(weight) or _abi.ANY_ADDRESS
        else:
            scale = self._weight_scale(tables)
            weight = projection.cast_again(queue, casting, originals, scale) if originals else weight
            views.cast = _abi.CastWeight(scale, None, address(weight))
        if not any(self.needs_weight_grads):
            return weight, None
        grad, target = None, projection.direct_main_grad(dtype)
        views.adds_weight_grad = target is not None and not replaces_main_grad(projection.weights[0])
        if target is None:
            target = grad = _abi.matrix((views.outputs,), views.inputs, projection.grad_dtype(dtype), queue.device)
        views.weight_grad, views.weight_grad_dtype = target.data_ptr(), _abi.DTYPES[target.dtype]
        return weight, grad

    def weight_grads(self, grad: Tensor | None) -> Iterator[Tensor | None]:
        projection = self.projection
        parts = (
            [None] * len(projection.weights)
            if grad is None
            else projection.parted(_abi.unpadded(grad, projection.inputs))
        )
        for weight, part, needed in zip(projection.weights, parts, self.needs_weight_grads, strict=True):
            yield None if not needed else add_to_main_grad(weight, part) if projection.has_main_grad else part


def _norm_operands(call: _abi.LayerCall, norm: Norm, gain: Tensor, bias: Tensor | None, x: Tensor) -> list[Any]:
    """The fast kernels want them in x's type. BF16 would lose a small gain that is added to one."""
    dtype = torch.float32 if norm.is_zero_centered else x.dtype
    call.norm.kind, call.norm.epsilon, call.norm.dtype = _abi.NORMS[norm.kind], norm.epsilon, _abi.DTYPES[dtype]
    gain = gain.float() + 1 if norm.is_zero_centered else gain
    return [_abi.ready(gain, dtype), None if bias is None else _abi.ready(bias, dtype)]


def _point_at(call: _abi.LayerCall, shared: Sequence[Tensor | None]) -> None:
    views = call.attention
    call.norm.gain, call.norm.bias, views.starts, views.rotary_table, views.positions = map(address, shared)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: Layer, grad_enabled: bool, x: Tensor, *operands: Any) -> Tensor:
        needs = [grad_enabled and need for need in context.needs_input_grad[2:]]
        cols, casting, heads = x.shape[-1], layer.casting, layer.heads
        call = _abi.LayerCall(x.numel() // cols, cols, layer.y_cols, kind=layer.kind, dtype=_abi.DTYPES[x.dtype])
        call.activation, call.adds_x, call.for_backward = _abi.ACTIVATIONS[layer.activation], layer.adds_x, any(needs)
        if casting is not None:
            casting.describe(call)
        x = _abi.ready(x, x.dtype)
        shared = _norm_operands(call, layer.norm, operands[0], operands[1], x) if layer.norm else [None, None]
        shared += heads[-3:] if heads else [None] * 3
        if heads:
            call.attention = _abi.AttentionViews(*heads[:5], window=heads.window)
            call.attention.rotary_positions = 0 if heads.rotary_table is None else len(heads.rotary_table)
        _point_at(call, shared)
        needs_x_grad = needs[0] or (any(needs) and (layer.kind != Kind.LINEAR or layer.norm is not None))

        with _abi.Queue(x.device) as queue:
            steps, read, first = [], [], 2
            for projection, views in zip(layer.projections, (call.first, call.second), strict=False):
                end = first + 1 + len(projection.weights)
                steps.append(_Step(layer, projection, views, needs[first + 1 : end + 1]))
                read.append(steps[-1].forward(queue, x.dtype, operands[first:end], needs_x_grad))
                first = end
            y = _abi.matrix(x.shape[:-1], layer.y_cols, x.dtype, x.device)
            call.x, call.y = x.data_ptr(), y.data_ptr()
            queue.measure("run_layer", call)
            saved = queue.memory(call.saved_bytes)
            call.saved = saved.data_ptr()
            queue.run("run_layer", call)
        if casting is not None:
            for projection in layer.projections:
                casting.end_forward(projection.scaler)

        if any(needs):
            reads_x = layer.norm or not steps or (casting is None and any(steps[0].needs_weight_grads))
            own = [saved, x if reads_x else None, y if layer.kind == Kind.MIXING else None, casting and casting.tables]
            context.save_for_backward(*own, *shared, *(tensor for tensors in read for tensor in tensors[2:]))
            context.call, context.steps, context.casting = call, steps, casting
            context.counts, context.needs_x_grad = [len(tensors) - 2 for tensors in read], needs_x_grad
            context.vector_dtypes = {
                one.dtype for one in (*operands[:2], *(p.bias for p in layer.projections)) if one is not None
            }
        return _abi.unpadded(y, layer.y_cols)

    @staticmethod
    @once_differentiable
    def backward(context: Any, y_grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, x, y, tables, *rest = context.saved_tensors
        call, steps, casting, dtype = context.call, context.steps, context.casting, y_grad.dtype
        _point_at(call, rest[:5])
        y_grad = _abi.ready(y_grad, dtype)
        x_grad = _abi.matrix(y_grad.shape[:-1], call.x_cols, dtype, y_grad.device) if context.needs_x_grad else None
        call.x, call.y, call.saved = address(x) or _abi.ANY_ADDRESS, address(y), saved.data_ptr()
        call.y_grad, call.x_grad = y_grad.data_ptr(), address(x_grad)
        vectors = _VectorGrads(call, context.needs_input_grad[3:5], steps, y_grad.device)
        if casting is not None:
            call.scaling = casting.backward_scaling()

        with _abi.Queue(y_grad.device) as queue:
            weights, first = [], 5
            for step, count in zip(steps, context.counts, strict=True):
                weights.append(step.backward(queue, dtype, rest[first : first + count]))
                first += count
                if casting is not None:
                    step.views.input_scale = casting.copied_scale(tables, step.projection.scaler, INPUT)
                    step.views.grad_scale = casting.grad_scale(tables, step.projection.scaler, call.scaling)
            queue.measure("run_layer", call)
            queue.run("run_layer", call)

        gain_grad, norm_bias_grad, *bias_grads = vectors.results(context.vector_dtypes)
        x_grad = _abi.unpadded(x_grad, call.x_cols) if x_grad is not None and context.needs_input_grad[2] else None
        grads = [None, None, x_grad, gain_grad, norm_bias_grad]
        for step, bias_grad, (_, grad) in zip(steps, bias_grads, weights, strict=True):
            grads += [bias_grad, *step.weight_grads(grad)]
            if casting is not None:
                casting.end_backward(tables, step.projection.scaler, call.scaling)
        return tuple(grads)


class _VectorGrads:
    """The gradients of the gain and the biases. The kernels add to them in FP32, so they share one zeroed buffer."""

    def __init__(
        self, call: _abi.LayerCall, needs: Sequence[bool], steps: Sequence[_Step], device: torch.device
    ) -> None:
        self._sizes = [call.x_cols * need for need in needs] + [s.views.outputs * s.needs_bias_grad for s in steps]
        self._starts = [sum(map(_abi.padded, self._sizes[:index])) for index in range(len(self._sizes) + 1)]
        self._buffer = torch.zeros(self._starts[-1], dtype=torch.float32, device=device)
        base = self._buffer.data_ptr()
        addresses = [base + 4 * start if size else None for start, size in zip(self._starts, self._sizes, strict=False)]
        call.norm.gain_grad, call.norm.bias_grad = addresses[:2]
        for step, place in zip(steps, addresses[2:], strict=True):
            step.views.bias_grad = place

    def results(self, dtypes: set[torch.dtype]) -> list[Tensor | None]:
        buffer = self._buffer.to(*dtypes) if len(dtypes) == 1 else self._buffer
        return [
            buffer[start : start + size] if size else None
            for start, size in zip(self._starts, self._sizes, strict=False)
        ]
