"""Which keys each query sees, from the arguments of one call."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..._arguments import check_choice
from .._devices import notice
from .._route import check_floats, check_tensor
from ._packing import Offsets

Mask = Tensor | tuple[Tensor, Tensor] | list[Tensor] | None
Window = tuple[int, int] | None

_CAUSAL = ("causal", "padding_causal", "causal_bottom_right", "padding_causal_bottom_right")
_ALIASES = {"padding,causal": "padding_causal", "causal,padding": "padding_causal", "causal_padding": "padding_causal"}


class Band(NamedTuple):
    """A query sees the keys from `left` before its own place to `right` after it; -1 is no limit."""

    kind: str
    left: int
    right: int
    ends_align: bool  # the last query's place is the last key's; otherwise the first ones match

    @staticmethod
    def of(kind: str, window: Window, bottom_right: bool | None) -> "Band":
        kind = _ALIASES.get(kind, kind)
        check_choice("attn_mask_type", kind, ("no_mask", "padding", "arbitrary", *_CAUSAL))
        left, right = (-1, -1) if window is None or tuple(window) == (-1, 0) else window
        if min(left, right) < -1 or (kind not in _CAUSAL and (left < 0) != (right < 0)):
            raise ValueError(f"window_size is {window}; use (-1, -1) for none, or two counts of keys")
        if kind in _CAUSAL:
            return Band(kind, left, 0, "bottom_right" in kind)
        return Band(kind, left, right, bottom_right is not False)

    @property
    def is_causal(self) -> bool:
        return self.kind in _CAUSAL

    @property
    def has_padding(self) -> bool:
        return "padding" in self.kind


@dataclass
class Side:
    """What a call says of its queries, or of its keys."""

    name: str
    cu_seqlens: Tensor | None
    cu_seqlens_padded: Tensor | None
    max_seqlen: int | None

    def packed(self, rows: int, device: torch.device) -> Offsets:
        """Of the real tokens."""
        if self.cu_seqlens is None:
            raise ValueError(f"packed (thd) sequences need cu_seqlens_{self.name}")
        return Offsets(f"cu_seqlens_{self.name}", self.cu_seqlens, rows, self.max_seqlen, device)

    def slots(self, real: Offsets) -> Offsets:
        """Of the places that they lie in."""
        if self.cu_seqlens_padded is None or self.cu_seqlens_padded is self.cu_seqlens:
            return real
        slots = Offsets(f"cu_seqlens_{self.name}_padded", self.cu_seqlens_padded, real.rows, None, real.starts.device)
        if slots.count != real.count:
            raise ValueError(f"cu_seqlens_{self.name} and cu_seqlens_{self.name}_padded differ in length")
        if real.known_lengths and slots.known_lengths:
            for length, room in zip(real.known_lengths, slots.known_lengths, strict=True):
                if length > room:
                    raise ValueError(
                        f"cu_seqlens_{self.name} has a sequence of {length} tokens, and cu_seqlens_{self.name}_padded "
                        f"has room for {room} there"
                    )
        return real if slots.is_same(real) else slots

    def real_tokens(self, mask: Tensor | None, batch: int, length: int, device: torch.device) -> Tensor:
        """Bool [batch, length], under a padding mask."""
        if self.cu_seqlens is not None:
            offsets = Offsets(f"cu_seqlens_{self.name}", self.cu_seqlens, batch * length, length, device)
            if offsets.count != batch:
                raise ValueError(f"cu_seqlens_{self.name} has {offsets.count} sequences, and the batch {batch}")
            return torch.arange(length, device=device) < offsets.lengths()[:, None]
        if mask is None:
            raise ValueError(f"a padding mask needs attention_mask or cu_seqlens_{self.name}")
        if _check_mask(mask, device).shape not in ((batch, 1, 1, length), (batch, length)):
            raise ValueError(f"attention_mask has the shape {tuple(mask.shape)}, and must have {(batch, 1, 1, length)}")
        return ~mask.reshape(batch, length)


def _check_mask(mask: object, device: torch.device) -> Tensor:
    mask = check_tensor("attention_mask", mask, device)
    if mask.dtype != torch.bool:
        raise TypeError(f"attention_mask is {mask.dtype}, and must be bool, with True for what is masked out")
    return mask


def _check_broadcasts(name: str, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    if x.dim() > 4 or any(own not in (1, size) for own, size in zip(reversed(x.shape), reversed(shape), strict=False)):
        raise ValueError(f"{name} has the shape {tuple(x.shape)}, which does not broadcast to {shape}")
    return x[(None,) * (4 - x.dim())]


def _alibi_slopes(heads: int, device: torch.device) -> Tensor:
    """Heads past the last power of two take every other slope of twice as many."""
    power = 2 ** int(math.log2(heads))
    index = torch.arange(heads, dtype=torch.float32, device=device)
    return torch.exp2(-8 / power * torch.where(index < power, index + 1, index - power + 0.5))


@dataclass
class Masking:
    band: Band
    mask: Mask
    queries: Side
    keys: Side
    bias_type: str
    bias: Tensor | None
    slopes: Tensor | None

    def __post_init__(self) -> None:
        check_choice(
            "core_attention_bias_type", self.bias_type, ("no_bias", "pre_scale_bias", "post_scale_bias", "alibi")
        )
        if ("scale" in self.bias_type) != (self.bias is not None):
            raise ValueError(
                "core_attention_bias goes with the types pre_scale_bias and post_scale_bias, and they need it"
            )
        if self.slopes is not None and self.bias_type != "alibi":
            raise ValueError("alibi_slopes needs core_attention_bias_type='alibi'")
        if self.mask is not None and not self.band.has_padding and self.band.kind != "arbitrary":
            notice(f"attention_mask is ignored under attn_mask_type={self.band.kind!r}, as in Transformer Engine.")
            self.mask = None

    def real_tokens(
        self, batch: int, queries: int, keys: int, is_cross: bool, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """Under a padding mask. They are one tensor if the call gives one for both."""
        if (is_cross or queries != keys) and isinstance(self.mask, Tensor) and self.queries.cu_seqlens is None:
            raise ValueError(
                "one padding mask cannot serve the queries and the keys of cross-attention; give attention_mask, or "
                "enc_dec_attn_mask, the pair (query_mask, key_mask). A mask that is all False hides nothing"
            )
        masks = self.mask if isinstance(self.mask, tuple | list) else (self.mask, self.mask)
        if len(masks) != 2:
            raise ValueError("attention_mask must be one tensor, or one for the queries and one for the keys")
        of_queries = self.queries.real_tokens(masks[0], batch, queries, device)
        if queries == keys and masks[0] is masks[1] and self.queries.cu_seqlens is self.keys.cu_seqlens:
            return of_queries, of_queries
        return of_queries, self.keys.real_tokens(masks[1], batch, keys, device)

    def _distances(self, shape: tuple[int, ...], real: tuple[Tensor, Tensor] | None, device: torch.device) -> Tensor:
        """From each query's place to each key. Padding takes up no places."""
        places = [torch.arange(size, device=device)[None] for size in shape[2:]]
        if real is not None:
            places = [one.cumsum(1) - 1 for one in real]
        if self.band.ends_align:
            places = [one - one[:, -1:] for one in places]
        return places[1].int()[:, None, None] - places[0].int()[:, None, :, None]

    def visible(
        self, shape: tuple[int, ...], real: tuple[Tensor, Tensor] | None, device: torch.device
    ) -> Tensor | None:
        """Bool, which broadcasts to `shape`: [batch, heads, queries, keys]. None if all are."""
        band, visible = self.band, None if real is None else real[1][:, None, None]
        if band.kind == "arbitrary":
            allowed = ~_check_broadcasts("attention_mask", _check_mask(self.mask, device), shape)
            visible = allowed if visible is None else visible & allowed
        if band.right >= 0:
            distances = self._distances(shape, real, device)
            near = (distances <= band.right) & (distances >= -band.left) if band.left >= 0 else distances <= band.right
            visible = near if visible is None else visible & near
        return visible

    def addend(
        self, shape: tuple[int, ...], real: tuple[Tensor, Tensor] | None, scale: float, device: torch.device
    ) -> Tensor | None:
        """To the scaled scores."""
        if self.bias is not None:
            bias = _check_broadcasts(
                "core_attention_bias", check_floats("core_attention_bias", self.bias, device), shape
            )
            return bias * scale if self.bias_type == "pre_scale_bias" else bias
        if self.bias_type != "alibi":
            return None
        slopes = (
            _alibi_slopes(shape[1], device)
            if self.slopes is None
            else check_floats("alibi_slopes", self.slopes, device)
        )
        slopes = _check_broadcasts("alibi_slopes", slopes[..., None, None], shape)
        return -slopes.float() * self._distances(shape, real, device).abs()
