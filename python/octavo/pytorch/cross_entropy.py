"""Cross entropy over a vocabulary that tensor-parallel ranks divide."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._arguments import check_share
from ._losses import row_losses
from ._parallel import after_rows
from ._route import check_floats, check_tensor

__all__ = ["parallel_cross_entropy"]


def _shared_losses(logits: Tensor, target: Tensor, label_smoothing: float, group: Any) -> Tensor:
    rank, ranks = (0, 1) if group is None else (dist.get_rank(group), dist.get_world_size(group))
    size, peak = logits.shape[-1], logits.detach().amax(-1, keepdim=True)
    if ranks > 1:
        dist.all_reduce(peak, dist.ReduceOp.MAX, group)
    logits, own = logits - peak, target - rank * size
    wanted = logits.gather(-1, own.clamp(0, size - 1)[..., None])[..., 0].masked_fill((own < 0) | (own >= size), 0)
    if label_smoothing:
        wanted = (1 - label_smoothing) * wanted + label_smoothing * logits.sum(-1) / (size * ranks)
    sums = torch.stack((logits.exp().sum(-1), wanted))
    total, wanted = after_rows(sums, group, by_sequence=False) if ranks > 1 else sums
    losses: Tensor = total.log() - wanted
    return losses


def parallel_cross_entropy(
    inp: Tensor,
    target: Tensor,
    label_smoothing: float = 0.0,
    reduce_loss: bool = False,
    dist_process_group: Any = None,
    ignore_idx: int = -100,
    is_cg_capturable: bool = False,
) -> Tensor:
    """The FP32 loss of each target, or with `reduce_loss` the mean of those not ignored. `inp` has this rank's part."""
    check_share("label_smoothing", label_smoothing)
    check_floats("inp", inp)
    if check_tensor("target", target, inp.device).shape != inp.shape[:-1]:
        raise ValueError(f"target has the shape {tuple(target.shape)}, and must have {tuple(inp.shape[:-1])}")
    group, size = dist_process_group, inp.shape[-1]
    ranks = 1 if group is None else dist.get_world_size(group)
    is_plain = ranks == 1 and not label_smoothing
    losses = row_losses(inp, target) if is_plain else _shared_losses(inp.float(), target, label_smoothing, group)
    is_ignored = target == ignore_idx
    losses = losses.masked_fill(is_ignored, 0)
    losses = losses.masked_fill(~is_ignored & ((target < 0) | (target >= size * ranks)), torch.nan)
    return losses.sum() / (~is_ignored).sum() if reduce_loss else losses
