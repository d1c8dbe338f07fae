"""All other attention goes to PyTorch's own fused kernels: with dropout or a bias, across sequences, or not causal."""

import collections
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ._masks import Masking
from ._packing import Offsets


class Softmax(NamedTuple):
    scale: float
    dropout: float


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    masking: Masking,
    softmax: Softmax,
    real: tuple[Tensor, Tensor] | None,
    pads_last: bool = False,
) -> Tensor:
    """On bshd. `real` marks the queries and keys that are no padding. A query that sees nothing gives zeros."""
    band, shape = masking.band, (q.shape[0], q.shape[2], q.shape[1], k.shape[1])
    if not q.numel() or not k.numel():
        return q.new_zeros(*q.shape[:3], v.shape[3]) + 0 * (q.sum() + k.sum() + v.sum())
    mask = masking.addend(shape, real, softmax.scale, q.device)
    # Padding that comes last is hidden from real queries by the triangle alone, and no mask need exist.
    is_square = q.shape[1] == k.shape[1] and (real is None or (pads_last and real[0] is real[1]))
    is_triangle = band.is_causal and band.left < 0 and mask is None and is_square
    visible = None if is_triangle else masking.visible(shape, real, q.device)
    blind = None
    if visible is not None:
        blind = ~visible.any(-1, keepdim=True)
        visible = visible | blind  # some kernels give NaN otherwise
        mask = visible if mask is None else torch.where(visible, mask, -torch.inf)
    if mask is not None:
        mask = (mask if mask is visible else mask.to(q.dtype)).expand(-1, -1, -1, k.shape[1]).contiguous()
    if k.shape[2] != q.shape[2]:
        k, v = (one.repeat_interleave(q.shape[2] // one.shape[2], 2) for one in (k, v))
    q, k, v = (one.transpose(1, 2) for one in (q, k, v))
    out = F.scaled_dot_product_attention(q, k, v, mask, softmax.dropout, is_triangle, scale=softmax.scale)
    out = (out if blind is None else out.masked_fill(blind, 0)).transpose(1, 2)
    return out if real is None else out.masked_fill(~real[0][:, :, None, None], 0)


class _Group(NamedTuple):
    """Sequences that are padded to one length."""

    members: Tensor | slice
    queries: int
    keys: int


def _groups(queries: Offsets, keys: Offsets, masking: Masking) -> list[_Group]:
    """By length, where one long sequence would make the padding of many short ones outweigh the work."""
    whole = [_Group(slice(None), queries.longest, keys.longest)]
    is_by_place = masking.bias is not None or masking.slopes is not None or masking.band.kind == "arbitrary"
    if queries.known is None or keys.known is None or is_by_place:
        return whole
    pairs = list(zip(queries.known_lengths, keys.known_lengths, strict=True))
    if queries.count * queries.longest * keys.longest <= 4 * sum(one * other for one, other in pairs):
        return whole
    by_size = collections.defaultdict(list)
    for index, pair in enumerate(pairs):
        by_size[max(*pair, 16).bit_length()].append(index)
    return [
        _Group(
            torch.tensor(members, device=queries.starts.device),
            *map(max, zip(*(pairs[i] for i in members), strict=True)),
        )
        for members in by_size.values()
    ]


def _spread(real: Offsets, slots: Offsets, members: Tensor | slice, longest: int) -> tuple[Tensor, Tensor]:
    """For [members, longest]: the row of each place, and whether it holds a token."""
    positions = torch.arange(longest, device=real.starts.device)
    rows = (slots.starts[:-1][members, None] + positions).clamp(max=max(real.rows - 1, 0))
    return rows, positions < real.lengths()[members, None]


def attend_packed(q: Tensor, k: Tensor, v: Tensor, masking: Masking, softmax: Softmax) -> Tensor:
    """On thd, by way of padded rows."""
    queries, keys = masking.queries.packed(len(q), q.device), masking.keys.packed(len(k), q.device)
    if queries.count != keys.count:
        raise ValueError(f"cu_seqlens_q has {queries.count} sequences, and cu_seqlens_kv {keys.count}")
    query_slots, key_slots = masking.queries.slots(queries), masking.keys.slots(keys)
    out = q.new_zeros(len(q) + 1, q.shape[1], v.shape[2])  # the last row takes the padding
    for group in _groups(queries, keys, masking):
        query_rows, real_queries = _spread(queries, query_slots, group.members, group.queries)
        key_rows, real_keys = _spread(keys, key_slots, group.members, group.keys)
        real = (real_queries, real_queries if queries.is_same(keys) else real_keys)
        # What lies between the sequences may be NaN, which no mask would hide.
        sources = ((q, query_rows, real_queries), (k, key_rows, real_keys), (v, key_rows, real_keys))
        spread = [x[rows].masked_fill(~is_real[:, :, None, None], 0) for x, rows, is_real in sources]
        mixed = attend(spread[0], spread[1], spread[2], masking, softmax, real, pads_last=True)
        out = out.index_copy(0, query_rows.masked_fill(~real_queries, len(q)).flatten(), mixed.flatten(0, 1))
    return out[:-1]
