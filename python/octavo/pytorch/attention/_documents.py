"""Reads transformers' attention masks and rotary embeddings as the kernels want them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .._layer import CausalHeads
from ._causal import packed_heads
from ._packing import read_once

# cuDNN builds a plan for each length of equal rows, so lengths that are no multiple of this are packed.
_USUAL_LENGTHS = 256


class _Documents(NamedTuple):
    starts: Tensor
    window: int


def _documents_in(mask: Tensor) -> _Documents | None:
    """None unless each token sees just those before it in its document, or a window of them.

    Padding does not see itself. It joins the document before it, whose tokens do not see it.
    """
    sees = mask[:, 0]
    batch, length, _ = sees.shape
    places = torch.arange(length, device=mask.device)
    is_real = sees.diagonal(0, 1, 2)
    opens = F.pad(is_real[:, 1:] & ~sees.diagonal(-1, 1, 2), (1, 0), value=True)
    first = (places * opens).cummax(1).values
    window = (sees.sum(2) * is_real).max()
    expected = (places <= places[:, None]) & (places >= torch.maximum(first, places - window + 1)[..., None])
    differs = ((sees != expected).any(2) & is_real).any()
    is_other, most_seen, longest = torch.stack((differs, window, ((places - first + 1) * is_real).max())).tolist()
    if is_other:
        return None
    starts = F.pad(opens.flatten().nonzero()[:, 0], (0, 1), value=batch * length)
    return _Documents(starts.int(), most_seen if most_seen < longest else 0)


def heads_under(mask: object, sizes: tuple[int, int, int], x: Tensor) -> CausalHeads | None:
    """For `x` of [batch, length, columns], and a mask as scaled_dot_product_attention takes it or None for causal."""
    batch, length, _ = x.shape
    if mask is None:
        if length % _USUAL_LENGTHS == 0:
            return CausalHeads(*sizes, batch, length)
        starts = torch.arange(0, batch * length + 1, length, dtype=torch.int32, device=x.device)
        return packed_heads(sizes, 0, starts, length)
    if not isinstance(mask, Tensor) or (mask.dtype, mask.device) != (torch.bool, x.device):
        return None
    documents = read_once(mask, _documents_in) if mask.shape == (batch, 1, length, length) else None
    return None if documents is None else packed_heads(sizes, documents.window, documents.starts, length)


def with_angles(heads: CausalHeads, cos: Tensor, sin: Tensor, x: Tensor) -> CausalHeads | None:
    """Both are [batch or 1, length, head size], with two equal halves."""
    batch, length, _ = x.shape
    shapes = [(rows, length, heads.size) for rows in (1, batch)]
    if any(part.requires_grad or part.device != x.device or part.shape not in shapes for part in (cos, sin)):
        return None
    table = torch.cat((cos[..., : heads.size // 2], sin[..., : heads.size // 2]), 2).float().flatten(0, 1)
    positions = torch.arange(len(table), dtype=torch.int32, device=x.device)
    return heads._replace(rotary_table=table, positions=positions if len(cos) == batch else positions.repeat(batch))
