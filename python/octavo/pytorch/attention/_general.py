"""All other attention goes to PyTorch's own fused kernels: with dropout or a bias, across sequences, or not causal."""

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


def _spread(real: Offsets, slots: Offsets) -> tuple[Tensor, Tensor]:
    """For [sequences, longest]: the row of each place, and whether it holds a token."""
    positions = torch.arange(real.longest, device=real.starts.device)
    return (slots.starts[:-1, None] + positions).clamp(max=max(real.rows - 1, 0)), positions < real.lengths()[:, None]


def attend_packed(q: Tensor, k: Tensor, v: Tensor, masking: Masking, softmax: Softmax) -> Tensor:
    """On thd, by way of padded rows."""
    queries, keys = masking.queries.packed(len(q), q.device), masking.keys.packed(len(k), q.device)
    if queries.count != keys.count:
        raise ValueError(f"cu_seqlens_q has {queries.count} sequences, and cu_seqlens_kv {keys.count}")
    slots = masking.queries.slots(queries)
    (query_rows, real_queries), (key_rows, real_keys) = _spread(queries, slots), _spread(keys, masking.keys.slots(keys))
    real = (real_queries, real_queries if queries.is_same(keys) else real_keys)
    # What lies between the sequences may be NaN, which no mask would hide.
    sources = ((q, query_rows, real_queries), (k, key_rows, real_keys), (v, key_rows, real_keys))
    spread = [x[rows].masked_fill(~is_real[:, :, None, None], 0) for x, rows, is_real in sources]
    out = attend(spread[0], spread[1], spread[2], masking, softmax, real, pads_last=True)
    if not out.numel():
        return q.new_zeros(*q.shape[:2], v.shape[2]) + out.sum()
    sequences, positions = slots.places()
    is_token = (positions < queries.lengths()[sequences]) & (torch.arange(len(q), device=q.device) < slots.starts[-1])
    return out[sequences, positions.clamp(max=queries.longest - 1)].masked_fill(~is_token[:, None, None], 0)
