"""Attention on given queries, keys and values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._arguments import check_choice, check_count, check_share, divided, refuse
from .._abi import never_compiled
from .._base import Module, forked_rng
from .._route import autocast_dtype, check_floats
from ..distributed import checkpoint
from . import _causal, _general
from ._masks import Band, Mask, Masking, Side, Window
from .inference import InferenceParams, checked_cache
from .rope import FORMATS


class DotProductAttention(Module):
    """softmax(q · kᵀ × scale) · v, with the heads joined in the last dimension. In a mask, True hides a token."""

    def __init__(
        self,
        num_attention_heads: int,
        kv_channels: int | tuple[int, int],
        num_gqa_groups: int | None = None,
        attention_dropout: float = 0.0,
        qkv_format: str = "sbhd",
        attn_mask_type: str = "causal",
        window_size: Window = None,
        bottom_right_diagonal: bool | None = None,
        sequence_parallel: bool = False,
        tp_size: int = 1,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        tp_group: Any = None,
        layer_number: int | None = None,
        attention_type: str = "self",
        cp_group: Any = None,
        cp_global_ranks: list[int] | None = None,
        cp_stream: Any = None,
        cp_comm_type: str = "p2p",
        softmax_scale: float | None = None,
        softmax_type: str = "vanilla",
        return_max_logit: bool = False,
        *,
        softcap: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__()
        refuse(cp_group=cp_group, cp_global_ranks=cp_global_ranks, cp_stream=cp_stream)
        refuse(softmax_type=softmax_type, return_max_logit=return_max_logit, softcap=softcap or 0.0)
        check_choice("qkv_format", qkv_format, FORMATS)
        check_choice("attention_type", attention_type, ("self", "cross"))
        check_share("attention_dropout", attention_dropout)
        Band.of(attn_mask_type, window_size, bottom_right_diagonal)
        self._join(tp_group, tp_size, sequence_parallel)
        groups = num_attention_heads if num_gqa_groups is None else num_gqa_groups
        in_group = divided("num_attention_heads", num_attention_heads, "num_gqa_groups", groups)
        own_groups = divided("num_gqa_groups", groups, "tp_size", self.tp_size)
        key_size, self._value_size = (
            kv_channels if isinstance(kv_channels, tuple | list) else (kv_channels, kv_channels)
        )
        for size in (key_size, self._value_size):
            check_count("kv_channels", size)
        self._heads = (own_groups * in_group, own_groups, key_size)
        self.num_attention_heads, self.num_gqa_groups, self.attention_type = num_attention_heads, groups, attention_type
        self.attention_dropout, self.qkv_format, self.layer_number = attention_dropout, qkv_format, layer_number or 1
        self.attn_mask_type, self.window_size = attn_mask_type, window_size
        self.bottom_right_diagonal, self.get_rng_state_tracker = bottom_right_diagonal, get_rng_state_tracker
        self.softmax_scale = key_size**-0.5 if softmax_scale is None else softmax_scale
        self.name, self.cp_comm_type = name, cp_comm_type

    @never_compiled
    def forward(
        self,
        query_layer: Tensor | None = None,
        key_layer: Tensor | None = None,
        value_layer: Tensor | None = None,
        attention_mask: Mask = None,
        qkv_format: str | None = None,
        cu_seqlens_q: Tensor | None = None,
        cu_seqlens_kv: Tensor | None = None,
        cu_seqlens_q_padded: Tensor | None = None,
        cu_seqlens_kv_padded: Tensor | None = None,
        max_seqlen_q: int | None = None,
        max_seqlen_kv: int | None = None,
        attn_mask_type: str | None = None,
        window_size: Window = None,
        bottom_right_diagonal: bool | None = None,
        checkpoint_core_attention: bool = False,
        core_attention_bias_type: str = "no_bias",
        core_attention_bias: Tensor | None = None,
        alibi_slopes: Tensor | None = None,
        fast_zero_fill: bool = True,
        inference_params: InferenceParams | None = None,
        pad_between_seqs: bool | None = None,
        fp8_output: bool = False,
        num_splits: int | None = 1,
        *,
        bf16_backward: bool | None = False,
        score_mod: None = None,
        score_mod_bprop: None = None,
        score_mod_tensors: None = None,
        score_mod_bprop_tensors: None = None,
        qkv_layer: None = None,
        kv_layer: None = None,
        qkv_interleave_dim: int = -3,
        softcap: float | None = None,
        thd_attention_policies: None = None,
        thd_attention_policy_dispatch: str = "auto",
    ) -> Tensor:
        refuse(fp8_output=fp8_output)
        if not (score_mod is score_mod_bprop is score_mod_tensors is score_mod_bprop_tensors is None):
            refuse(score_mod=score_mod, score_mod_bprop=score_mod_bprop)
            refuse(score_mod_tensors=score_mod_tensors, score_mod_bprop_tensors=score_mod_bprop_tensors)
        if qkv_layer is not None or kv_layer is not None:
            refuse(qkv_layer=qkv_layer, kv_layer=kv_layer)
        if softcap or thd_attention_policies is not None:
            refuse(softcap=softcap or 0.0, thd_attention_policies=thd_attention_policies)
        layout = qkv_format or self.qkv_format
        check_choice("qkv_format", layout, FORMATS)
        masking = Masking(
            self._band(attn_mask_type, window_size, bottom_right_diagonal),
            attention_mask if inference_params is None else None,
            Side("q", cu_seqlens_q, cu_seqlens_q_padded, max_seqlen_q),
            Side("kv", cu_seqlens_kv, cu_seqlens_kv_padded, max_seqlen_kv),
            core_attention_bias_type,
            core_attention_bias,
            alibi_slopes,
        )
        inputs = (*self._checked(query_layer, key_layer, value_layer, layout), layout, masking)
        if inference_params is not None:
            softmax = _general.Softmax(self.softmax_scale, self.attention_dropout if self.training else 0.0)
            return checked_cache(inference_params).attend(self, *inputs, softmax)
        if not checkpoint_core_attention:
            return self._attend(*inputs)
        out: Tensor = checkpoint(self._attend, *inputs, get_rng_state_tracker=self.get_rng_state_tracker)
        return out

    def _band(self, kind: str | None, window: Window, bottom_right: bool | None) -> Band:
        aligned = self.bottom_right_diagonal if bottom_right is None else bottom_right
        return Band.of(kind or self.attn_mask_type, window or self.window_size, aligned)

    def _checked(self, q: Any, k: Any, v: Any, layout: str) -> tuple[Tensor, Tensor, Tensor]:
        queries, keys, size = self._heads
        expected = {"query_layer": (queries, size), "key_layer": (keys, size), "value_layer": (keys, self._value_size)}
        device = check_floats("query_layer", q).device
        for (name, heads), x in zip(expected.items(), (q, k, v), strict=True):
            if check_floats(name, x, device).dim() != len(layout) or x.shape[-2:] != heads:
                raise ValueError(f"{name} has the shape {tuple(x.shape)}, and must be {layout} with (h, d) = {heads}")
        batch = layout.find("b")
        if k.shape[:-2] != v.shape[:-2] or (batch >= 0 and q.shape[batch] != k.shape[batch]):
            raise ValueError(
                f"the shapes {tuple(q.shape)}, {tuple(k.shape)} and {tuple(v.shape)} do not agree as {layout}"
            )
        dtype = autocast_dtype(q)
        if dtype is None and not q.dtype == k.dtype == v.dtype:
            raise TypeError(f"the queries, keys and values are {q.dtype}, {k.dtype} and {v.dtype}, and must be alike")
        return (q, k, v) if dtype is None else (q.to(dtype), k.to(dtype), v.to(dtype))

    def _suits_kernels(self, x: Tensor, dtype: torch.dtype, masking: Masking) -> bool:
        size = self._heads[2]
        is_usual = size == self._value_size and abs(self.softmax_scale * size**0.5 - 1) < 1e-7
        return (
            is_usual
            and not (self.training and self.attention_dropout)
            and _causal.suits_kernels(x, dtype, size, masking)
        )

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, layout: str, masking: Masking) -> Tensor:
        if layout == "sbhd":
            out = self._attend(q.transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1), "bshd", masking)
            return out.transpose(0, 1).contiguous()
        real = None
        if layout == "bshd" and masking.band.has_padding:
            real = masking.real_tokens(len(q), q.shape[1], k.shape[1], self.attention_type == "cross", q.device)
        if q.shape[:-2] == k.shape[:-2] and self._suits_kernels(q, q.dtype, masking):
            offsets = _causal.shared_offsets(masking, len(q), q.device) if layout == "thd" else None
            if offsets is not None:
                heads = _causal.packed_heads(self._heads, masking.band.left + 1, offsets.starts, offsets.longest)
                return _causal.attend(_joined(q, k, v), heads)
            if layout == "bshd" and real is None:
                return _causal.attend(_joined(q, k, v), _causal.dense_heads(self._heads, masking, len(q), q.shape[1]))
            if real is not None and real[0] is real[1]:
                return _causal.attend_without_padding(_joined(q, k, v), self._heads, masking, real[0])
        softmax = _general.Softmax(self.softmax_scale, self.attention_dropout if self.training else 0.0)
        with forked_rng(None if self.sequence_parallel or not softmax.dropout else self.get_rng_state_tracker):
            if layout == "thd":
                return _general.attend_packed(q, k, v, masking, softmax).flatten(-2)
            return _general.attend(q, k, v, masking, softmax, real).flatten(-2).contiguous()


def _joined(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.cat((q, k, v), -2).flatten(-2)
