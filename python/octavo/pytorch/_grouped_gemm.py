"""All the experts' linear layers as one autograd function, on the grouped GEMM."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._structs import PADDING, GroupedCall, Scaling
from . import _abi
from ._abi import ANY_ADDRESS, DTYPES, address
from ._casting import Casting
from ._devices import announce
from ._float8 import Float8Tensor
from ._kernels import refuse_second_order
from ._operands import layouts_of
from ._projection import Projection, add_to_main_grad
from ._scaler import WEIGHT


@functools.cache
def _has_grouped_gemm(device: torch.device) -> bool:
    """On other GPUs it uses no tensor cores, and a GEMM for each expert is far faster."""
    return not announce(device).kernels and (device.type == "cpu" or torch.cuda.get_device_capability(device) == (9, 0))


def suits_grouped_gemm(weights: Sequence[Tensor], dtype: torch.dtype) -> bool:
    """It is the same on every rank, whatever rows each has."""
    is_plain = not any(isinstance(weight, Float8Tensor) for weight in weights)
    return is_plain and dtype in DTYPES and _has_grouped_gemm(weights[0].device)


@dataclass
class Groups:
    stack: Projection  # whose parts are the experts
    counts: Sequence[int]  # of each one's rows
    casting: Casting | None

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Gives y, and the expert of each row. `x` is BF16 or FP32, and not empty."""
        # Made on the device, since a graph cannot capture a copy from a list.
        ids = torch.arange(len(self.counts), dtype=torch.int32, device=x.device)
        row_experts = torch.cat([one.expand(count) for one, count in zip(ids.split(1), self.counts, strict=True)])
        return _Function.apply(self, row_experts, x, *self.stack.weights), row_experts

    def new_call(self, row_experts: Tensor, dtype: torch.dtype) -> GroupedCall:
        call = GroupedCall(len(row_experts), len(self.counts), self.stack.inputs, len(self.stack.weights[0]))
        call.row_experts, call.dtype = row_experts.data_ptr(), DTYPES[dtype]
        if self.casting is not None:
            self.casting.describe(call)
        return call

    def point_at_stack(self, call: GroupedCall, weights: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        """Gives it, for the caller to hold."""
        stack = _abi.ready(torch.cat(list(weights)), dtype if self.casting is None else self.stack.grad_dtype(dtype))
        call.weight, call.weight_dtype = stack.data_ptr(), DTYPES[stack.dtype]
        return stack

    def cast_key(self, weights: Sequence[Tensor]) -> object:
        """Micro-batches after the first reuse its cast while this stays the same."""
        versions = [(weight.data_ptr(), 0 if weight.is_inference() else weight._version) for weight in weights]
        return self.casting and self.casting.casts, versions, _abi.is_capturing(weights[0].device)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, groups: Groups, row_experts: Tensor, x: Tensor, *weights: Tensor) -> Tensor:
        stack, casting, device = groups.stack, groups.casting, x.device
        call, x = groups.new_call(row_experts, x.dtype), _abi.ready(x, x.dtype)
        y = _abi.matrix((len(x),), call.outputs, x.dtype, device)
        call.x, call.y = x.data_ptr(), y.data_ptr()
        call.weight_grad = ANY_ADDRESS if any(context.needs_input_grad[3:]) else None
        cast = None
        if casting is not None:
            casting.copy_tables()
            call.input_scale = casting.forward_scales(stack.scaler)[0]
            key, (kept_key, kept) = groups.cast_key(weights), stack.scaler.cast_weight or (None, None)
            cast = kept if stack.is_first_microbatch is False and kept_key == key else None
            stack.scaler.cast_weight = None
            if casting.scaling == Scaling.CALIBRATE and not casting.is_replay:  # or it would never count as calibrated
                stack.scaler.observe(WEIGHT, torch.stack([weight.abs().amax() for weight in weights]).amax())
        _held = groups.point_at_stack(call, weights, x.dtype) if cast is None else None
        scratch_bytes = _abi.measure("grouped_linear", device, call)
        saved = _abi.memory(call.saved_bytes, device)
        if cast is None:
            cast = _abi.memory(call.cast_bytes, device)
            if call.inputs % PADDING or call.outputs % PADDING:  # which the cast of a stack leaves as it is
                cast.zero_()
        call.saved, call.cast_weight = saved.data_ptr(), cast.data_ptr()
        _abi.run("grouped_linear", device, scratch_bytes, call)

        if casting is not None:
            casting.end_forward()
            stack.scaler.cast_weight = (key, cast) if stack.keeps_cast else None
        tables, read = (None, weights) if casting is None else (casting.tables, ())
        context.save_for_backward(row_experts, saved, cast, tables, *read)
        context.groups, context.layouts, context.dtype = groups, layouts_of(read), x.dtype
        return _abi.unpadded(y, call.outputs)

    @staticmethod
    def backward(context: Any, y_grad: Tensor) -> Any:
        refuse_second_order()
        row_experts, saved, cast, tables, *weights = context.saved_tensors
        if layouts_of(weights) != context.layouts:
            raise RuntimeError("a parameter's dtype, shape or device has changed since this layer's forward pass")
        groups, dtype, device = context.groups, context.dtype, y_grad.device
        stack, casting, needs = groups.stack, groups.casting, context.needs_input_grad
        call, y_grad = groups.new_call(row_experts, dtype), _abi.ready(y_grad, dtype)
        _held = groups.point_at_stack(call, weights, dtype) if casting is None else None
        if casting is not None:
            call.scaling = casting.backward_scaling()
            call.input_scale, _, call.grad_scale = casting.backward_scales(tables, stack.scaler, call.scaling)
        grad_dtype = torch.float32 if stack.has_main_grad else stack.grad_dtype(dtype)
        x_grad = _abi.matrix((call.rows,), call.inputs, dtype, device) if needs[2] else None
        grads = _abi.matrix((call.experts, call.outputs), call.inputs, grad_dtype, device) if any(needs[3:]) else None
        call.y_grad, call.x_grad, call.weight_grad = y_grad.data_ptr(), address(x_grad), address(grads)
        call.weight_grad_dtype, call.saved, call.cast_weight = DTYPES[grad_dtype], saved.data_ptr(), cast.data_ptr()
        _abi.run("grouped_linear", device, _abi.measure("grouped_linear", device, call), call)

        if casting is not None:
            casting.end_backward(tables, call.scaling)
        results: list[Tensor | None] = [None, None, None if x_grad is None else _abi.unpadded(x_grad, call.inputs)]
        for index, weight in enumerate(stack.weights):
            grad = _abi.unpadded(grads[index], call.inputs) if grads is not None and needs[3 + index] else None
            results.append(add_to_main_grad(weight, grad) if stack.has_main_grad and grad is not None else grad)
        return tuple(results)
