"""Attention on given queries, keys and values."""

import functools
import operator
from dataclasses import dataclass
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from ..._arguments import check_choice, check_count, check_share, divided, refuse
from ..._structs import Kind
from .._kernels import run_layer
from .._layer import CausalHeads, Layer
from ._arrays import dropped, floats

Window = tuple[int, int] | None

_LARGEST_HEAD = 256  # that the kernels take
_LAYOUTS = ("bshd_bshd_bshd", "bshd_bs2hd", "bs3hd")
_MASK_TYPES = (
    *("no_mask", "padding", "causal", "padding_causal", "causal_padding"),
    *("causal_bottom_right", "padding_causal_bottom_right"),
)


@dataclass(frozen=True)
class Softmax:
    """How one call turns its scores into weights. Its arrays are [batch, length, heads, size]."""

    module: Any  # with DotProductAttention's fields for masks, biases and dropout
    scale: float
    mask: Array | None
    bias: Array | None
    deterministic: bool

    def __post_init__(self) -> None:
        module = self.module
        refuse(softmax_type=module.softmax_type)
        check_choice("attn_mask_type", module.attn_mask_type, _MASK_TYPES)
        check_choice("attn_bias_type", module.attn_bias_type, (None, "no_bias", "pre_scale_bias", "post_scale_bias"))
        check_share("attention_dropout", module.attention_dropout)
        for side in module.window_size or ():
            check_count("window_size", side, least=-1)
        if module.attn_bias_type is not None and (module.attn_bias_type == "no_bias") != (self.bias is None):
            given = "no bias" if self.bias is None else "a bias"
            raise ValueError(f"attn_bias_type is {module.attn_bias_type!r}, and the call has {given}")

    @property
    def _band(self) -> tuple[int, int]:
        """How far back and ahead a query sees; -1 for no limit."""
        back, ahead = self.module.window_size or (-1, -1)
        return back, 0 if "causal" in self.module.attn_mask_type else ahead

    @property
    def _given_mask(self) -> Array | None:
        return self.mask if "padding" in self.module.attn_mask_type else None

    @property
    def _dropout(self) -> float:
        return 0.0 if self.deterministic else float(self.module.attention_dropout)

    def causal_heads(self, queries: int, keys: int, size: int) -> CausalHeads | None:
        """For a sequence that attends to itself, if the kernels can run that."""
        back, ahead = self._band
        is_plain = self._given_mask is None and self.bias is None and not self._dropout
        return CausalHeads(queries, keys, size, back + 1) if is_plain and ahead == 0 and size <= _LARGEST_HEAD else None

    def query_factor(self, size: int) -> float:
        """What is left of the scale, after the kernels' own 1 / √size."""
        return float(round(self.scale * size**0.5, 12))

    def attend(self, q: Array, k: Array, v: Array, first_position: Array | None = None) -> Array:
        """`first_position` is that of the first query among the keys of a KV cache."""
        size = q.shape[-1]
        is_square = first_position is None and q.shape[1] == k.shape[1] and v.shape[-1] == size
        if not is_square or not (heads := self.causal_heads(q.shape[2], k.shape[2], size)):
            return self._attend_in_jax(q, k, v, first_position)
        scaled = (q.astype(jnp.float32) * self.query_factor(size)).astype(q.dtype)
        qkv = jax.lax.collapse(jnp.concatenate((scaled, k, v), 2), 2)
        mixed: Array = run_layer(Layer(Kind.CORE_ATTENTION, heads=heads), qkv)
        return mixed.reshape(q.shape)

    def _hidden(self, shape: tuple[int, ...], first_position: Array | None) -> Array:
        """Of scores in this shape."""
        queries, keys = shape[-2:]
        shift = keys - queries if "bottom_right" in self.module.attn_mask_type else 0
        positions = (shift if first_position is None else first_position) + jnp.arange(queries)
        distances = jnp.arange(keys) - positions[:, None]
        back, ahead = self._band
        ahead = ahead if first_position is None else 0  # the rest of a cache is not written yet
        parts = [(back >= 0) & (distances < -back), (ahead >= 0) & (distances > ahead)]
        if self._given_mask is not None:
            parts.append(_broadcastable("the mask", self._given_mask, shape).astype(bool))
        hidden: Array = functools.reduce(operator.or_, parts)
        return hidden

    def _attend_in_jax(self, q: Array, k: Array, v: Array, first_position: Array | None) -> Array:
        groups = k.shape[2]
        grouped = q.reshape(*q.shape[:2], groups, q.shape[2] // groups, q.shape[3])
        scores = jnp.einsum("bqgnd,bkgd->bgnqk", grouped, k, preferred_element_type=jnp.float32)
        grouped_shape, scores = scores.shape, jax.lax.collapse(scores, 1, 3) * self.scale
        if self.bias is not None:
            factor = self.scale if self.module.attn_bias_type == "pre_scale_bias" else 1
            scores += factor * _broadcastable("the bias", self.bias, scores.shape).astype(jnp.float32)
        hidden = self._hidden(scores.shape, first_position)
        # A query that sees no key gets zeros.
        weights = jnp.where(hidden, 0, jax.nn.softmax(jnp.where(hidden, np.finfo(np.float32).min, scores)))
        weights = dropped(self.module, weights.astype(v.dtype), self._dropout, self.module.dropout_rng_name)
        return jax.lax.collapse(jnp.einsum("bgnqk,bkgd->bqgnd", weights.reshape(grouped_shape), v), 2, 4)


def _broadcastable(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    sizes = getattr(array, "shape", ())
    if len(sizes) != len(shape) or any(size not in (1, whole) for size, whole in zip(sizes, shape, strict=True)):
        raise ValueError(f"{name} has the shape {sizes}, and must broadcast to [batch, heads, queries, keys] = {shape}")
    return jnp.asarray(array)


def key_heads(module: Any) -> int:
    groups: int = module.num_attention_heads if module.num_gqa_groups is None else module.num_gqa_groups
    divided("num_attention_heads", module.num_attention_heads, "num_gqa_groups", groups)
    return groups


class DotProductAttention(nn.Module):
    """softmax(q · kᵀ × scale + bias) · v, as [batch, length, heads, size]. In a mask, True hides a key."""

    head_dim: int
    num_attention_heads: int
    num_gqa_groups: int | None = None
    attention_dropout: float = 0.0
    attn_mask_type: str = "causal"
    attn_bias_type: str | None = None
    dtype: DTypeLike = jnp.float32
    dropout_rng_name: str = "dropout"
    float32_logits: bool = False  # they always are
    qkv_layout: str = "bshd_bshd_bshd"
    scale_factor: float | None = None
    transpose_batch_sequence: bool = False
    window_size: Window = None
    max_segments_per_seq: int | None = 1
    context_parallel_causal_load_balanced: bool = False
    context_parallel_axis: str = ""
    context_parallel_strategy: str = "DEFAULT"
    context_checkpoint_name: str = "context"
    softmax_type: str = "vanilla"

    def __call__(
        self,
        query: Array,
        key: Array | None = None,
        value: Array | None = None,
        sequence_descriptor: Array | None = None,
        bias: Array | None = None,
        *,
        deterministic: bool = False,
        mask: Array | None = None,
    ) -> Array:
        """`sequence_descriptor` is the mask, by its newer name."""
        if self.context_parallel_axis:
            raise NotImplementedError("Octavo supports only context_parallel_axis='': there is no context parallelism")
        if mask is not None and sequence_descriptor is not None:
            raise ValueError("sequence_descriptor and mask are one argument; pass only one of them")
        q, k, v = self._checked(query, key, value)
        scale = self.head_dim**-0.5 if self.scale_factor is None else self.scale_factor
        mixed = Softmax(self, scale, sequence_descriptor if mask is None else mask, bias, deterministic).attend(q, k, v)
        mixed = cast(Array, checkpoint_name(mixed, self.context_checkpoint_name))
        return mixed.swapaxes(0, 1) if self.transpose_batch_sequence else mixed

    @nn.nowrap
    def _checked(self, query: Array, key: Array | None, value: Array | None) -> list[Array]:
        layout = self.qkv_layout.lower()
        check_choice("qkv_layout", layout, _LAYOUTS)
        if layout == "bs3hd":
            arrays = list(jnp.unstack(floats("query", query, 5), axis=2))
        elif layout == "bshd_bs2hd":
            arrays = [floats("query", query, 4), *jnp.unstack(floats("key", key, 5), axis=2)]
        else:
            arrays = [floats("query", query, 4), floats("key", key, 4), floats("value", value, 4)]
        if len(arrays) != 3:
            raise ValueError(f"the packed array does not have the shape that qkv_layout={layout!r} names")
        q, k, v = arrays = [one.swapaxes(0, 1) if self.transpose_batch_sequence else one for one in arrays]
        heads = (self.num_attention_heads, self.head_dim), (key_heads(self), self.head_dim)
        if (q.shape[2:], k.shape[2:]) != heads or k.shape[:3] != v.shape[:3] or len(q) != len(k):
            raise ValueError(
                f"the queries, keys and values are {q.shape}, {k.shape} and {v.shape} as [batch, length, heads, size], "
                f"and the last two must be {heads[0]} for the queries and {heads[1]} for the keys"
            )
        if not q.dtype == k.dtype == v.dtype:
            raise TypeError(f"the queries, keys and values are {q.dtype}, {k.dtype} and {v.dtype}, and must be alike")
        return arrays
