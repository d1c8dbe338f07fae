"""A linear layer's parameters, and the forms in which the kernels want its weight and give its gradient."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .._structs import PADDING, Casts, Scaling, WeightCall
from . import _abi
from ._casting import Casting
from ._float8 import LARGEST, Float8Tensor, dequantized
from ._passes import expects_backward, is_in_backward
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
    rowwise: Tensor
    transposed: Tensor | None
    tables: Tensor | None  # which hold its scale
    offset: int  # of that scale, in bytes


class Adapter(NamedTuple):
    """LoRA beside one of a projection's weights, which are all frozen. Those of one projection are alike."""

    a: Tensor
    b: Tensor
    factor: float
    first: int = 0  # of the outputs


@dataclass
class Projection:
    weights: Sequence[Tensor]  # parts of the outputs
    biases: Sequence[Tensor]  # likewise, or none
    scaler: Scaler
    is_first_microbatch: bool | None = None
    has_main_grad: bool = False
    is_sharded: bool = False  # FSDP frees the weight between the passes
    is_transposed: bool = False  # stored as [inputs, outputs]
    interleaving: Interleaving | None = None
    adapters: Sequence[Adapter] = ()

    def __post_init__(self) -> None:
        self.inputs = self.weights[0].shape[not self.is_transposed]
        self.outputs = sum(weight.shape[self.is_transposed] for weight in self.weights)
        self.is_in_fp8 = any(isinstance(weight, Float8Tensor) for weight in self.weights)
        self.allows_copies = not (self.is_sharded or self.is_in_fp8)  # that outlive a pass, and would undo the saving
        if self.has_main_grad and self.is_first_microbatch and expects_backward() and not is_in_backward():
            for weight in self.weights:
                weight.__dict__["_replaces_main_grad"] = True

    @property
    def keeps_cast(self) -> bool:
        """For later micro-batches. Otherwise the layer's own pass casts the weight."""
        return self.is_first_microbatch is not None and self.allows_copies

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        """The weight or the bias, as the kernels read it."""
        parts = list(map(dequantized, parts)) if self.is_in_fp8 else parts
        whole = parts[0] if len(parts) == 1 else torch.cat(list(parts))
        if self.interleaving is not None:
            return whole.index_select(0, _orders(self.interleaving, whole.device)[0])
        return whole.t() if self.is_transposed else whole

    def parted(self, grad: Tensor) -> Sequence[Tensor]:
        """The way back, for a gradient."""
        if self.interleaving is not None:
            grad = grad.index_select(0, _orders(self.interleaving, grad.device)[1])
        if len(self.weights) > 1:
            return grad.split_with_sizes([len(weight) for weight in self.weights])
        return [grad.t() if self.is_transposed else grad]

    def own_cast(self, casting: Casting | None, weights: Sequence[Tensor]) -> tuple[Tensor, Tensor] | None:
        """The codes and the scale of a weight in FP8, where the GEMMs can read them. Otherwise they cast its values."""
        weight = weights[0]
        if casting is None or casting.casts == Casts.BLOCKS or len(weights) > 1 or not isinstance(weight, Float8Tensor):
            return None
        if weight.codes.has_blocks or not weight.is_whole:
            return None
        if casting.trains and not casting.is_replay and not is_in_backward():  # or it would never count as calibrated
            self.scaler.observe(WEIGHT, weight.codes.scale_inv * LARGEST)
        codes = self.joined([weight.codes.data])
        if len(codes) % PADDING:
            codes = F.pad(codes, (0, 0, 0, -len(codes) % PADDING))
        return _abi.ready(codes, torch.uint8), weight.codes.scale_inv

    def kept_cast(self, casting: Casting, weights: Sequence[Tensor]) -> CastWeight:
        """Micro-batches after the first reuse its cast while the weight is unchanged."""
        casting.copy_tables()
        versions = [(weight.data_ptr(), 0 if weight.is_inference() else weight._version) for weight in weights]
        is_capturing = _abi.is_capturing(weights[0].device)
        key = (casting.recipe, self.interleaving, versions, casting.expects_backward, is_capturing)
        kept_key, cast = self.scaler.cast_weight or (None, None)
        if casting.is_replay and (scale := casting.weight_scales.get(self.scaler)):
            # A later first micro-batch may have cast the weight with another scale.
            if cast is None or kept_key != key or cast.tables is not scale[0]:
                cast = self._cast(casting, weights, scale)
        elif cast is None or kept_key != key or (self.is_first_microbatch and not casting.is_replay):
            cast = self.scaler.cast_weight = None  # frees it first
            cast = self._cast(casting, weights)
            self.scaler.cast_weight = key, cast
        if cast.tables is not None:
            casting.weight_scales[self.scaler] = cast.tables, cast.offset
        return cast

    def _cast(self, casting: Casting, weights: Sequence[Tensor], scale: tuple[Tensor, int] | None = None) -> CastWeight:
        """With the casting's own scale, unless one is given."""
        weight = _abi.ready(self.joined(weights), self.grad_dtype(torch.bfloat16))
        address = casting.forward_scales(self.scaler)[1] if scale is None else scale[0].data_ptr() + scale[1]
        call = WeightCall(weight.data_ptr(), self.outputs, self.inputs, address)
        call.margin, call.casts = casting.margin, casting.casts
        call.scaling = casting.scaling if scale is None else Scaling.FROZEN
        call.dtype = _abi.DTYPES[weight.dtype]
        call.rowwise, call.transposed = _abi.ANY_ADDRESS, _abi.ANY_ADDRESS if casting.expects_backward else None
        scratch_bytes = _abi.measure("cast_weight", weight.device, call)
        rowwise = _abi.memory(call.layout_bytes, weight.device)
        transposed = _abi.memory(call.layout_bytes, weight.device) if casting.expects_backward else None
        call.rowwise, call.transposed = rowwise.data_ptr(), _abi.address(transposed)
        _abi.run("cast_weight", weight.device, scratch_bytes, call)
        return CastWeight(rowwise, transposed, *(scale or (casting.tables, casting.offset_of(self.scaler, WEIGHT))))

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
