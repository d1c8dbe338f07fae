"""Sorts tokens by their experts, and back.

A `row_id_map` is int32 [tokens, choices]: the sorted row of each choice, or -1 if it has none. The choices are all the
experts under `map_type="mask"`, and a token's top k under "index".
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._arguments import check_choice, check_count
from .._structs import PermuteCall
from . import _abi
from ._route import check_tensor, has_kernels

__all__ = [
    "moe_permute",
    "moe_permute_and_pad_with_probs",
    "moe_permute_with_probs",
    "moe_sort_chunks_by_index",
    "moe_sort_chunks_by_index_with_probs",
    "moe_unpermute",
]


def _check_matrix(name: str, x: Tensor, inp: Tensor, shape: Sequence[int | None] = (None, None)) -> None:
    fits = check_tensor(name, x, check_tensor("inp", inp).device).dim() == 2
    if not fits or any(size not in (None, own) for size, own in zip(shape, x.shape, strict=True)):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} has the shape {tuple(x.shape)}, and must have ({wanted})")


def _rows_of(inp: Tensor, routing_map: Tensor, map_type: str, count: int | None) -> tuple[Tensor, int]:
    """The row_id_map, and the number of rows. Only counting them waits for the device."""
    check_choice("map_type", map_type, ("mask", "index"))
    _check_matrix("inp", inp, inp)
    _check_matrix("routing_map", routing_map, inp, (len(inp), None))
    if map_type == "mask":
        is_chosen = routing_map.bool()
        rows = is_chosen.t().flatten().cumsum(0).view(is_chosen.t().shape).t() - 1
    else:
        is_chosen = routing_map >= 0
        experts = routing_map.masked_fill(~is_chosen, torch.iinfo(routing_map.dtype).max)
        rows = experts.flatten().argsort(stable=True).argsort().view(routing_map.shape)
    is_unknown = count is None or count < 0 or (count == 0 and map_type == "index")
    total = int(is_chosen.sum()) if count is None or is_unknown else int(count)
    return rows.masked_fill(~is_chosen | (rows >= total), -1).int().contiguous(), total


def _choices_of(row_id_map: Tensor, count: int) -> Tensor:
    """Of each row, as a place in the flat map. A row that is only padding has the place after the last."""
    rows = row_id_map.flatten().long()
    choices = rows.new_full((count + 1,), len(rows))
    return choices.scatter_(0, rows.masked_fill(rows < 0, count), torch.arange(len(rows), device=rows.device))[:count]


class _Move(torch.autograd.Function):
    """The kernels that dispatch tokens to rows and combine them again. Each is the other's gradient."""

    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor | None, slots: Tensor, choices: Tensor, combines: bool) -> Any:
        context.save_for_backward(x if context.needs_input_grad[1] else None, weights, slots, choices)
        context.combines, x = combines, x.contiguous()
        out = x.new_empty(len(slots if combines else choices), x.shape[1])
        places = map(_abi.address, (slots, choices, weights, x, out))
        call = PermuteCall(*slots.shape, len(choices), x.shape[1], *places, _abi.DTYPES[x.dtype], combines)
        _abi.run("permute", x.device, _abi.measure("permute", x.device, call), call)
        return out

    @staticmethod
    def backward(context: Any, grad: Tensor) -> Any:
        x, weights, slots, choices = context.saved_tensors
        x_grad = _Move.apply(grad, weights, slots, choices, not context.combines)
        if x is None:
            return x_grad, None, None, None, None
        rows, tokens = (x, grad) if context.combines else (grad, x)
        products = (rows * _Move.apply(tokens.float(), None, slots, choices, False)).sum(1)
        return x_grad, F.pad(products, (0, 1))[slots.long()], None, None, None


@_abi.never_compiled
def _moved(x: Tensor, weights: Tensor | None, row_id_map: Tensor, count: int, combines: bool) -> Tensor:
    """From tokens to `count` rows, or back."""
    choices = _choices_of(row_id_map, count)
    if count and row_id_map.numel() and has_kernels(x, x.dtype):
        slots = row_id_map.masked_fill((row_id_map < 0) | (row_id_map >= count), -1).int().contiguous()
        weights = None if weights is None else weights.float().contiguous()
        moved: Tensor = _Move.apply(
            x, weights, slots, choices.masked_fill(choices == slots.numel(), -1).int(), combines
        )
        return moved
    tokens = choices // row_id_map.shape[1]
    if not combines:
        return F.pad(x, (0, 0, 0, 1)).index_select(0, tokens)
    rows = x.float() if weights is None else x.float() * F.pad(weights.flatten(), (0, 1))[choices, None].float()
    return rows.new_zeros(len(row_id_map) + 1, x.shape[1]).index_add(0, tokens, rows)[:-1].to(x.dtype)


def _sorted(inp: Tensor, row_id_map: Tensor, count: int) -> Tensor:
    return _moved(inp, None, row_id_map, count, combines=False)


def _sorted_probs(name: str, probs: Tensor, row_id_map: Tensor, count: int) -> Tensor:
    _check_matrix(name, probs, row_id_map, row_id_map.shape)
    return F.pad(probs.flatten(), (0, 1)).index_select(0, _choices_of(row_id_map, count))


def moe_permute(
    inp: Tensor, routing_map: Tensor, num_out_tokens: int = -1, max_token_num: int = -1, map_type: str = "mask"
) -> tuple[Tensor, Tensor]:
    """Gives each expert's tokens in turn, up to `num_out_tokens` in all, and the row_id_map."""
    row_id_map, count = _rows_of(inp, routing_map, map_type, num_out_tokens)
    return _sorted(inp, row_id_map, count), row_id_map


def moe_permute_with_probs(
    inp: Tensor, probs: Tensor, routing_map: Tensor, num_out_tokens: int = -1
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the tokens, the probability of each row, and the row_id_map."""
    rows, row_id_map = moe_permute(inp, routing_map, num_out_tokens)
    return rows, _sorted_probs("probs", probs, row_id_map, len(rows)), row_id_map


def moe_permute_and_pad_with_probs(
    inp: Tensor, probs: Tensor, routing_map: Tensor, tokens_per_expert: Tensor, align_size: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The same with each expert's rows padded. Also gives the padding before each expert, and the padded counts."""
    check_count("align_size", align_size)
    row_id_map, count = _rows_of(inp, routing_map, "mask", None)
    counts = tokens_per_expert.to(inp.device, torch.int64)
    padding = -counts % align_size
    offsets, count = padding.cumsum(0) - padding, count + int(padding.sum())
    row_id_map = torch.where(row_id_map < 0, row_id_map, row_id_map + offsets.int())
    rows = _sorted(inp, row_id_map, count)
    return rows, _sorted_probs("probs", probs, row_id_map, count), row_id_map, offsets, counts + padding


def moe_unpermute(
    inp: Tensor,
    row_id_map: Tensor,
    merging_probs: Tensor | None = None,
    restore_shape: Sequence[int] | None = None,
    map_type: str = "mask",
    probs: Tensor | None = None,
    pad_offsets: Tensor | None = None,
) -> Tensor:
    """Sums each token's rows in FP32, weighted by `merging_probs`. The map itself knows of any padding."""
    check_choice("map_type", map_type, ("mask", "index"))
    _check_matrix("inp", inp, inp)
    _check_matrix("row_id_map", row_id_map, inp)
    if probs is not None and merging_probs is not None:
        raise ValueError("probs is the older name of merging_probs; give only one")
    weights = probs if merging_probs is None else merging_probs
    if weights is not None:
        _check_matrix("merging_probs", weights, row_id_map, row_id_map.shape)
    sums = _moved(inp, weights, row_id_map, len(inp), combines=True)
    return sums if restore_shape is None else sums.view(*restore_shape)


def _chunk_order(inp: Tensor, split_sizes: Tensor, sorted_index: Tensor) -> Tensor:
    if split_sizes.dim() != 1 or split_sizes.shape != sorted_index.shape:
        raise ValueError("split_sizes and sorted_index must each have one entry for each chunk")
    sizes, order = (one.to(inp.device, torch.int64) for one in (split_sizes, sorted_index))
    moves = (sizes.cumsum(0) - sizes)[order] - (sizes[order].cumsum(0) - sizes[order])
    return torch.arange(len(inp), device=inp.device) + moves.repeat_interleave(sizes[order], output_size=len(inp))


def moe_sort_chunks_by_index(inp: Tensor, split_sizes: Tensor, sorted_index: Tensor) -> Tensor:
    """Splits the rows into chunks of those sizes, and joins them in that order."""
    return inp.index_select(0, _chunk_order(inp, split_sizes, sorted_index))


def moe_sort_chunks_by_index_with_probs(
    inp: Tensor, probs: Tensor, split_sizes: Tensor, sorted_index: Tensor
) -> tuple[Tensor, Tensor]:
    """The same for the rows and their probabilities."""
    order = _chunk_order(inp, split_sizes, sorted_index)
    return inp.index_select(0, order), probs.index_select(0, order)
