"""What a sharded optimizer needs to update FP8 weights, and to gather them as bytes."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..._arguments import refuse
from .._float8 import Codes, Float8Tensor

__all__ = ["cast_master_weights_to_fp8", "replace_raw_data"]


def _codes_of(weight: Tensor) -> Codes:
    if not isinstance(weight, Float8Tensor) or not weight.is_whole:
        raise TypeError("this needs a whole weight that quantized_model_init made")
    return weight.codes


def replace_raw_data(tensor: Tensor, new_raw_data: Tensor) -> None:
    """Moves the weight's bytes there."""
    codes = _codes_of(tensor)
    facts = [(one.shape, one.dtype, one.device, one.is_contiguous()) for one in (new_raw_data, codes.data)]
    if facts[0] != facts[1]:
        raise ValueError("new_raw_data must be contiguous uint8, of the weight's shape and on its device")
    codes.data = new_raw_data.detach().copy_(codes.data)


def _among_zeros(codes: Codes, shard: Tensor | None, start: int | None) -> tuple[Tensor, slice]:
    """The matrix with only this shard's values, and their place in its flat form."""
    whole = torch.zeros_like(codes.data, dtype=torch.float32)
    place = slice(0, 0) if shard is None else slice(start, (start or 0) + shard.numel())
    if shard is not None:
        whole.view(-1)[place] = shard.flatten()
    return whole, place


@torch.no_grad()
def cast_master_weights_to_fp8(
    model_weights: Sequence[Tensor],
    master_weights: Sequence[Tensor | None],
    start_offsets: Sequence[int | None],
    group: Any,
    fsdp_shard_model_weights: None = None,
    manual_post_all_gather_processing: bool = False,
) -> None:
    """Each rank casts its flat shard of each weight, if it has one, with scales that all agree on.

    The caller then gathers the bytes. Nothing is derived from them, so nothing need follow that.
    """
    refuse(fsdp_shard_model_weights=fsdp_shard_model_weights)
    shards = list(zip(map(_codes_of, model_weights), master_weights, start_offsets, strict=True))
    if not shards:
        return
    amaxes = torch.cat([shard[0].amaxes(_among_zeros(*shard)[0]).flatten() for shard in shards])
    if dist.is_initialized():
        dist.all_reduce(amaxes.view(torch.int32), dist.ReduceOp.MAX, group)  # among whole numbers NaN is the largest
    sizes = [codes.scale_inv.numel() for codes, _, _ in shards]
    for (codes, master, start), own in zip(shards, amaxes.split(sizes), strict=True):
        codes.fit(own.view_as(codes.scale_inv))
        codes.initial = None
        if master is not None:
            whole, place = _among_zeros(codes, master, start)
            codes.data.view(-1)[place] = codes.encoded(whole).view(-1)[place]
