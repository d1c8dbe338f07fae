"""Causal attention of a sequence to itself, which is what the C++ layers run."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._structs import Kind
from .._kernels import run_layer
from .._layer import CausalHeads, Layer
from .._route import has_kernels
from ._masks import Masking
from ._packing import Offsets


def suits_heads(x: Tensor, dtype: torch.dtype, head_size: int) -> bool:
    """On a GPU, what cuDNN does not take is faster in PyTorch than in the plain kernels."""
    is_fast = head_size <= 256 if x.is_cpu else dtype == torch.bfloat16 and head_size <= 128 and head_size % 8 == 0
    return is_fast and has_kernels(x, dtype)


def suits_kernels(x: Tensor, dtype: torch.dtype, head_size: int, masking: Masking) -> bool:
    return suits_heads(x, dtype, head_size) and masking.band.is_causal and masking.bias_type == "no_bias"


def shared_offsets(masking: Masking, rows: int, device: torch.device) -> Offsets | None:
    """If the queries and keys are packed alike, with no gaps."""
    queries, keys = masking.queries.packed(rows, device), masking.keys.packed(rows, device)
    has_gaps = masking.queries.slots(queries) is not queries or masking.keys.slots(keys) is not keys
    return queries if queries.is_same(keys) and not has_gaps and queries.longest > 0 else None


def dense_heads(heads: tuple[int, int, int], masking: Masking, batch: int, length: int) -> CausalHeads:
    return CausalHeads(*heads, batch, length, masking.band.left + 1)


def packed_heads(heads: tuple[int, int, int], window: int, starts: Tensor, longest: int) -> CausalHeads:
    """cuDNN builds a plan for each count and length, so both are rounded up. The spare documents are empty."""
    count, longest = (1 << (size - 1).bit_length() for size in (len(starts) - 1, longest))
    starts = torch.cat((starts, starts[-1:].expand(count + 1 - len(starts))))
    return CausalHeads(*heads, count, longest, window, starts)


def attend(qkv: Tensor, heads: CausalHeads) -> Tensor:
    """The last dimension has the queries, the keys and the values."""
    return run_layer(Layer(Kind.CORE_ATTENTION, heads.queries * heads.size, heads=heads), qkv)


def attend_without_padding(qkv: Tensor, heads: tuple[int, int, int], masking: Masking, real: Tensor) -> Tensor:
    """Packs the real tokens of [batch, length, columns]. The rest go last, where the kernels give zeros."""
    order = (~real).flatten().to(torch.uint8).argsort(stable=True)
    starts = F.pad(real.sum(1).cumsum(0), (1, 0)).int()
    packed = packed_heads(heads, masking.band.left + 1, starts, real.shape[1])
    mixed = attend(qkv.flatten(0, 1).index_select(0, order), packed)
    return mixed.index_select(0, order.argsort()).view(*real.shape, -1)
