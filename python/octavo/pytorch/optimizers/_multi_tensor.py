"""The ops on lists of tensors that Megatron clips gradients and copies master weights with.

Each sets the int32 `overflow` to 1 if it meets a value that is not finite.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Lists = Sequence[Sequence[Tensor]]


class MultiTensorApply:
    available = True

    def __init__(self, chunk_size: int) -> None:
        self.chunk_size = chunk_size

    def __call__(self, op: Callable[..., Any], overflow: Tensor, tensor_lists: Lists, *args: Any) -> Any:
        return op(self.chunk_size, overflow, tensor_lists, *args)


multi_tensor_applier = MultiTensorApply(65536)


def _norms(tensors: Sequence[Tensor], order: float, overflow: Tensor) -> Tensor:
    if not tensors:
        return overflow.new_zeros(0, dtype=torch.float32)
    norms = torch.stack(torch._foreach_norm(list(tensors), order, dtype=torch.float32))
    overflow.masked_fill_(~norms.isfinite().all(), 1)
    return norms


@torch.no_grad()
def multi_tensor_l2norm(
    chunk_size: int, overflow: Tensor, tensor_lists: Lists, per_tensor: bool = False
) -> tuple[Tensor, Tensor]:
    """The norm of all, as FP32 [1], and that of each if `per_tensor`."""
    norms = _norms(tensor_lists[0], 2, overflow)
    return torch.linalg.vector_norm(norms).view(1), norms if per_tensor else norms[:0]


@torch.no_grad()
def multi_tensor_scale(chunk_size: int, overflow: Tensor, tensor_lists: Lists, scale: float | Tensor) -> None:
    """The second list becomes the first times `scale`. They may be the same."""
    sources, targets = map(list, tensor_lists)
    _norms([source for source in sources if source.numel()], torch.inf, overflow)
    factor: Any = scale.reshape(()) if isinstance(scale, Tensor) else scale
    if sources and all(source is target for source, target in zip(sources, targets, strict=True)):
        torch._foreach_mul_(targets, factor)
        return
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source if not isinstance(scale, Tensor) and scale == 1 else source.float() * factor)
