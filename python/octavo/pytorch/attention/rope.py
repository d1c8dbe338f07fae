"""Rotary positions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._arguments import check_choice, check_count, refuse
from ..._structs import Kind
from .._abi import never_compiled
from .._base import Module
from .._devices import home
from .._kernels import run_layer
from .._layer import CausalHeads, Layer
from .._route import check_floats, check_tensor, has_kernels
from ._packing import Offsets, read_once

__all__ = ["RotaryPositionEmbedding", "apply_rotary_pos_emb"]

FORMATS = ("sbhd", "bshd", "thd")


class RotaryPositionEmbedding(Module):
    """Gives the angles for a layer's `rotary_pos_emb`."""

    inv_freq: Tensor

    def __init__(
        self,
        dim: int,
        rotary_percent: float = 1.0,
        seq_len_interpolation_factor: float | None = None,
        pretrained_max_position_embeddings: int | None = None,
        rotary_base: float = 10000.0,
        interleaved: bool = False,
    ) -> None:
        super().__init__()
        check_count("dim", dim)
        self.seq_len_interpolation_factor, self.rotary_base = seq_len_interpolation_factor, rotary_base
        self.pretrained_max_position_embeddings, self.interleaved = pretrained_max_position_embeddings, interleaved
        self._size = min(int(dim * rotary_percent), dim)
        self.register_buffer("inv_freq", self._frequencies(home(None)))

    def _frequencies(self, device: torch.device) -> Tensor:
        exponents = torch.arange(0, self._size, 2, dtype=torch.float32, device=device) / self._size
        frequencies: Tensor = 1 / self.rotary_base**exponents
        return frequencies

    def reset_parameters(self, defer_init: bool = False) -> None:
        if defer_init:
            return
        self._materialize()
        self.inv_freq.copy_(self._frequencies(self.inv_freq.device))

    def forward(self, max_seq_len: int, offset: int = 0) -> Tensor:
        """FP32 [max_seq_len, 1, 1, dim × rotary_percent]"""
        positions = torch.arange(offset, offset + max_seq_len, dtype=torch.float32, device=self.inv_freq.device)
        if self.pretrained_max_position_embeddings is not None and self.seq_len_interpolation_factor is not None:
            positions /= max(max_seq_len / self.pretrained_max_position_embeddings, self.seq_len_interpolation_factor)
        angles = positions[:, None, None, None] * self.inv_freq.float()
        return angles.repeat_interleave(2, -1) if self.interleaved else torch.cat((angles, angles), -1)


def check_angles(angles: Tensor, device: torch.device, head_size: int, positions: int) -> None:
    shape = tuple(check_floats("rotary_pos_emb", angles, device).shape)
    if len(shape) != 4 or shape[1:3] != (1, 1) or shape[0] < positions or shape[3] > head_size or shape[3] % 2:
        wanted = f"({positions} or more, 1, 1, even and up to {head_size})"
        raise ValueError(f"rotary_pos_emb has the shape {shape}, and must have {wanted}")


def kernel_table(angles: Tensor, head_size: int) -> Tensor | None:
    """The cosines and then the sines, if the kernels can apply these angles."""
    half = head_size // 2
    if angles.shape[3] != head_size or angles.requires_grad:
        return None
    if not read_once(angles, lambda all_: torch.equal(all_[..., :half], all_[..., half:])):
        return None
    first = angles[:, 0, 0, :half].float()
    return torch.cat((first.cos(), first.sin()), 1)


@never_compiled
def apply_rotary_pos_emb(
    t: Tensor,
    freqs: Tensor,
    tensor_format: str = "sbhd",
    start_positions: Tensor | None = None,
    interleaved: bool = False,
    fused: bool = False,
    cu_seqlens: Tensor | None = None,
    cp_size: int = 1,
    cp_rank: int = 0,
) -> Tensor:
    """Turns the heads of `t`. `start_positions` has the first position of each sequence.

    With `fused`, the kernels turn whole heads that are not interleaved. They have no second derivatives.
    """
    refuse(cp_size=cp_size)
    check_choice("tensor_format", tensor_format, FORMATS)
    if check_floats("t", t).dim() != len(tensor_format):
        raise ValueError(f"t has the shape {tuple(t.shape)}, which is not {tensor_format}")
    first = None if start_positions is None else check_tensor("start_positions", start_positions, t.device)
    if tensor_format == "thd":
        if cu_seqlens is None:
            raise ValueError("packed sequences need cu_seqlens")
        offsets = Offsets("cu_seqlens", cu_seqlens, len(t), None, t.device)
        sequences, positions = offsets.places()
        check_angles(freqs, t.device, t.shape[-1], offsets.longest if offsets.known else 0)
        positions = positions if first is None else positions + first[sequences]
    else:
        length = t.shape[tensor_format.index("s")]
        check_angles(freqs, t.device, t.shape[-1], length)
        positions = torch.arange(length, device=t.device)[:, None]
        positions = positions if first is None else positions + first
        positions = positions.t() if tensor_format == "bshd" else positions
    suits_kernels = fused and first is None and not interleaved and has_kernels(t, t.dtype)
    if suits_kernels and (table := kernel_table(freqs, t.shape[-1])) is not None:
        rows = positions.clamp(0, len(table) - 1).int().expand(t.shape[:-2]).contiguous().flatten()
        heads = CausalHeads(t.shape[-2], 0, t.shape[-1], 0, 0, rotary_table=table, positions=rows)
        return run_layer(Layer(Kind.ROPE, t.shape[-2] * t.shape[-1], heads=heads), t.flatten(-2)).view(t.shape)
    angles = F.embedding(positions, freqs.flatten(1).float()).unsqueeze(-2)
    size = angles.shape[-1]
    x = t[..., :size].float()
    low, high = x.unflatten(-1, (-1, 2)).unbind(-1) if interleaved else x.chunk(2, -1)
    partners = torch.stack((-high, low), -1 if interleaved else -2).flatten(-2)
    turned = (x * angles.cos() + partners * angles.sin()).to(t.dtype)
    return turned if size == t.shape[-1] else torch.cat((turned, t[..., size:]), -1)
