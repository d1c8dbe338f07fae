"""The collectives of tensor and sequence parallelism, with their gradients. Sequences divide along dimension 0."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ._kernels import refuse_second_order

Exchange = Callable[[Tensor, Any], Tensor]


def _keep(x: Tensor, _: Any) -> Tensor:
    return x.view_as(x)


def _sum(x: Tensor, group: Any) -> Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=group)
    return total


def _gather(x: Tensor, group: Any) -> Tensor:
    whole = x.new_empty(len(x) * dist.get_world_size(group), *x.shape[1:])
    dist.all_gather_into_tensor(whole, x.contiguous(), group)
    return whole


def _scatter_sums(x: Tensor, group: Any) -> Tensor:
    ranks = dist.get_world_size(group)
    if len(x) % ranks:
        raise ValueError(f"sequence_parallel divides dimension 0 among {ranks} ranks, and it is {len(x)}")
    part = x.new_empty(len(x) // ranks, *x.shape[1:])
    dist.reduce_scatter_tensor(part, x.contiguous(), group=group)
    return part


class _Exchanged(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, group: Any, forward: Exchange, backward: Exchange) -> Tensor:
        context.group, context.exchange = group, backward
        return forward(x, group)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        refuse_second_order()
        return context.exchange(grad, context.group), None, None, None


def before_columns(x: Tensor, group: Any, by_sequence: bool) -> Tensor:
    """The input of a layer whose outputs the ranks divide."""
    whole: Tensor = _Exchanged.apply(x, group, *((_gather, _scatter_sums) if by_sequence else (_keep, _sum)))
    return whole


def after_rows(y: Tensor, group: Any, by_sequence: bool) -> Tensor:
    """The output of a layer whose inputs the ranks divide."""
    total: Tensor = _Exchanged.apply(y, group, *((_scatter_sums, _gather) if by_sequence else (_sum, _keep)))
    return total
