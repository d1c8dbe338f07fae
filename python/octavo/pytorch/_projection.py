"""A linear layer's parameters, and the forms in which the kernels want its weight and give its gradient."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _abi
from ._autocast import expects_backward, is_in_backward
from ._casting import Casting
from ._scaler import WEIGHT, Scaler


class Interleaving(NamedTuple):
    """The weight's rows are each group's queries, key and value in turn. The kernels want all the queries first."""

    groups: int
    queries_in_group: int
    head_size: int


@functools.cache
def _orders(interleaving: Interleaving, device: torch.device) -> tuple[Tensor, Tensor]:
    """To the kernels' order, and back."""
    groups, queries, size = interleaving
    with torch.inference_mode(False):
        rows = torch.arange(groups * (queries + 2) * size, device=device).view(groups, -1, size)
        order = torch.cat([part.flatten() for part in rows.split([queries, 1, 1], 1)])
        return order, order.argsort()


class CastWeight(NamedTuple):
    straight: Tensor | None
    transposed: Tensor | None
    tables: Tensor | None  # which hold its scale
    offset: int  # of that scale, in bytes


@dataclass
class Projection:
    weights: Sequence[Tensor]  # parts of the outputs
    bias: Tensor | None
    scaler: Scaler
    is_first_microbatch: bool | None = None
    has_main_grad: bool = False
    is_sharded: bool = False  # FSDP frees the weight between the passes, so no copy may outlive it
    is_transposed: bool = False  # stored as [inputs, outputs]
    interleaving: Interleaving | None = None

    def __post_init__(self) -> None:
        self.inputs = self.weights[0].shape[not self.is_transposed]
        self.outputs = sum(weight.shape[self.is_transposed] for weight in self.weights)
        if self.has_main_grad and self.is_first_microbatch and expects_backward() and not is_in_backward():
            for weight in self.weights:
                weight.__dict__["_replaces_main_grad"] = True

    def in_order(self, rows: Tensor) -> Tensor:
        return rows if self.interleaving is None else rows.index_select(0, _orders(self.interleaving, rows.device)[0])

    def joined(self, weights: Sequence[Tensor]) -> Tensor:
        weight = weights[0] if len(weights) == 1 else torch.cat(list(weights))
        return self.in_order(weight.t() if self.is_transposed else weight)

    def parted(self, grad: Tensor) -> Sequence[Tensor]:
        if self.interleaving is not None:
            grad = grad.index_select(0, _orders(self.interleaving, grad.device)[1])
        if len(self.weights) > 1:
            return tuple(grad.split([len(weight) for weight in self.weights]))
        return [grad.t() if self.is_transposed else grad]

    def cast(
        self, queue: _abi.Queue, casting: Casting, weights: Sequence[Tensor], wants_transposed: bool
    ) -> CastWeight:
        """For the forward pass. Micro-batches after the first reuse its cast while the weight is unchanged."""
        if self.is_first_microbatch is None or self.is_sharded:
            self.scaler.cast_weight = None
            return self._cast_anew(queue, casting, weights, wants_transposed)
        versions = [(weight.data_ptr(), 0 if weight.is_inference() else weight._version) for weight in weights]
        key = (casting.recipe, self.interleaving, versions, casting.expects_backward, _abi.is_capturing(queue.device))
        kept_key, cast = self.scaler.cast_weight or (None, None)
        if cast is None or kept_key != key or (self.is_first_microbatch and not casting.is_replay):
            cast = self.scaler.cast_weight = None  # frees it first
            cast = self._cast_anew(queue, casting, weights, casting.expects_backward)
            self.scaler.cast_weight = key, cast
        return CastWeight(cast.straight, cast.transposed if wants_transposed else None, cast.tables, cast.offset)

    def _cast_anew(self, queue: _abi.Queue, casting: Casting, weights: Sequence[Tensor], both: bool) -> CastWeight:
        call = self._cast_call(casting, casting.forward_scale(self.scaler, WEIGHT), casting.scaling)
        straight, transposed = self._run_cast(queue, call, weights, True, both)
        return CastWeight(straight, transposed, casting.tables, casting.offset_of(self.scaler, WEIGHT))

    def cast_again(self, queue: _abi.Queue, casting: Casting, weights: Sequence[Tensor], scale: int | None) -> Any:
        """The transposed layout, with the forward pass's scale."""
        return self._run_cast(queue, self._cast_call(casting, scale, _abi.Scaling.FROZEN), weights, False, True)[1]

    def _cast_call(self, casting: Casting, scale: int | None, scaling: int) -> _abi.WeightCall:
        return _abi.WeightCall(
            None, self.outputs, self.inputs, _abi.CastWeight(scale), 0, casting.margin, 0, casting.casts, scaling
        )

    def _run_cast(
        self, queue: _abi.Queue, call: _abi.WeightCall, weights: Sequence[Tensor], *wanted: bool
    ) -> list[Tensor | None]:
        weight = _abi.ready(self.joined(weights), self.grad_dtype(torch.bfloat16))
        call.weight, call.dtype = weight.data_ptr(), _abi.DTYPES[weight.dtype]
        call.out.straight, call.out.transposed = (_abi.ANY_ADDRESS if one else None for one in wanted)
        queue.measure("cast_weight", call)
        layouts = [queue.memory(call.layout_bytes) if one else None for one in wanted]
        call.out.straight, call.out.transposed = map(_abi.address, layouts)
        queue.run("cast_weight", call)
        return layouts

    def grad_dtype(self, activations: torch.dtype) -> torch.dtype:
        """The narrowest that the kernels have which loses nothing."""
        return activations if self.weights[0].dtype == activations else torch.float32

    def direct_main_grad(self, activations: torch.dtype) -> Tensor | None:
        """The weight's `main_grad`, where a GEMM can write to it as it is."""
        if not self.has_main_grad or len(self.weights) > 1 or self.interleaving is not None:
            return None
        main_grad = main_grad_of(self.weights[0])
        return main_grad if main_grad.dtype in (activations, torch.float32) and _abi.is_ready(main_grad) else None


def main_grad_of(weight: Tensor) -> Tensor:
    main_grad = getattr(weight, "main_grad", None)
    if not isinstance(main_grad, Tensor) or (main_grad.shape, main_grad.device) != (weight.shape, weight.device):
        raise ValueError("fuse_wgrad_accumulation needs each weight to have a main_grad of its own shape and device")
    return main_grad


def replaces_main_grad(weight: Tensor) -> bool:
    """True for the first gradient after a forward pass with is_first_microbatch=True."""
    return bool(weight.__dict__.pop("_replaces_main_grad", False))


def add_to_main_grad(weight: Tensor, grad: Tensor | None) -> Tensor | None:
    """`grad` is None if it is there already. Gives what autograd gets: Megatron's hooks need a tensor to fire."""
    if grad is not None:
        main_grad = main_grad_of(weight)
        main_grad.copy_(grad) if replaces_main_grad(weight) else main_grad.add_(grad)
    if not hasattr(weight, "grad_added_to_main_grad"):
        return None
    weight.grad_added_to_main_grad = True
    return torch.zeros_like(weight)
