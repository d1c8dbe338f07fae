"""Attention with its projections."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..._arguments import check_choice, check_count, divided, refuse
from ..._structs import Kind
from .._abi import never_compiled
from .._autocast import calibration
from .._base import Initializer, Module, results
from .._devices import Device
from .._layer import CausalHeads, Layer
from .._linear import LayerNormLinear, Linear
from .._norms import LayerNorm, RMSNorm
from .._projection import Interleaving
from .._route import Route, check_cols, check_floats, dtype_for
from .._shortcut import is_bare
from . import _causal
from ._core import DotProductAttention
from ._masks import Mask, Masking, Side, Window
from .inference import InferenceParams, checked_cache
from .rope import apply_rotary_pos_emb, check_angles, kernel_table

Angles = Tensor | tuple[Tensor, Tensor] | None
BandOptions = tuple[str | None, Window, bool | None]  # the mask's type, the window, and bottom_right_diagonal
BiasOptions = tuple[str, Tensor | None, Tensor | None]  # its type, its values, and ALiBi's slopes


class L2Normalization(nn.Module):
    """RMSNorm with no weight."""

    def __init__(self, eps: float) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.float(), x.shape[-1:], None, self.eps).to(x.dtype)


def _head_norm(kind: str | None, size: int, eps: float, device: Device, dtype: torch.dtype | None) -> nn.Module | None:
    check_choice("qk_norm_type", kind, (None, "L2Normalization", "RMSNorm", "LayerNorm"))
    if kind in ("RMSNorm", "LayerNorm"):
        return (RMSNorm if kind == "RMSNorm" else LayerNorm)(size, eps, device=device, dtype=dtype)
    return None if kind is None else L2Normalization(eps)


def shortcut_options(band: BandOptions, bias: BiasOptions, tensors: tuple[object, ...], *flags: object) -> object:
    """None where the call has a tensor beside its input, which a shortcut could not follow."""
    return (band, bias, flags) if all(one is None for one in (*bias[1:], *tensors)) else None


def _pair_of(angles: Angles) -> tuple[Tensor, Tensor] | None:
    """For the queries, and for the keys."""
    return angles if isinstance(angles, tuple | None) else (angles, angles)


class MultiheadAttention(Module):
    """An optional norm, the projections to heads, attention, and the output projection."""

    def __init__(
        self,
        hidden_size: int,
        num_attention_heads: int,
        kv_channels: int | None = None,
        attention_dropout: float = 0.1,
        layernorm_epsilon: float = 1e-5,
        init_method: Initializer | None = None,
        output_layer_init_method: Initializer | None = None,
        layer_number: int | None = None,
        attn_mask_type: str = "causal",
        window_size: Window = None,
        bottom_right_diagonal: bool | None = None,
        tp_group: Any = None,
        tp_size: int = 1,
        num_gqa_groups: int | None = None,
        fuse_wgrad_accumulation: bool = False,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        sequence_parallel: bool = False,
        params_dtype: torch.dtype | None = None,
        return_bias: bool = False,
        return_layernorm_output: bool = False,
        input_layernorm: bool = False,
        attention_type: str = "self",
        set_parallel_mode: bool = False,
        fuse_qkv_params: bool = False,
        zero_centered_gamma: bool = False,
        qkv_weight_interleaved: bool = True,
        rotary_pos_interleaved: bool = False,
        ub_overlap_ag: bool = False,
        ub_overlap_rs: bool = False,
        ub_overlap_rs_dgrad: bool = False,
        ub_bulk_dgrad: bool = False,
        ub_bulk_wgrad: bool = False,
        bias: bool = True,
        normalization: str = "LayerNorm",
        device: Device = "cuda",
        qkv_format: str = "sbhd",
        name: str | None = None,
        qk_norm_type: str | None = None,
        qk_norm_eps: float = 1e-6,
        qk_norm_before_rope: bool = False,
        seq_length: int | None = None,
        micro_batch_size: int | None = None,
        softmax_type: str = "vanilla",
        *,
        softcap: float = 0.0,
    ) -> None:
        super().__init__()
        refuse(ub_overlap_ag=ub_overlap_ag, ub_overlap_rs=ub_overlap_rs, ub_overlap_rs_dgrad=ub_overlap_rs_dgrad)
        refuse(ub_bulk_dgrad=ub_bulk_dgrad, ub_bulk_wgrad=ub_bulk_wgrad)
        self._join(tp_group, tp_size, sequence_parallel)
        if self.tp_size > 1 and not set_parallel_mode:
            raise ValueError("attention on several tensor-parallel ranks needs set_parallel_mode=True")
        check_count("num_attention_heads", num_attention_heads)
        size = kv_channels or hidden_size // num_attention_heads
        groups = num_attention_heads if num_gqa_groups is None else num_gqa_groups
        divided("num_attention_heads", num_attention_heads, "num_gqa_groups", groups)
        self.hidden_size, self.num_attention_heads, self.num_gqa_groups = hidden_size, num_attention_heads, groups
        self.attention_type, self.qkv_format, self.name = attention_type, qkv_format, name
        self.attn_mask_type, self.window_size = attn_mask_type, window_size
        self.bottom_right_diagonal, self.input_layernorm = bottom_right_diagonal, input_layernorm
        self.return_layernorm_output = return_layernorm_output and input_layernorm
        self.qkv_weight_interleaved = qkv_weight_interleaved and fuse_qkv_params
        self.rotary_pos_interleaved, self.qk_norm_before_rope = rotary_pos_interleaved, qk_norm_before_rope
        self.q_norm, self.k_norm = (_head_norm(qk_norm_type, size, qk_norm_eps, device, params_dtype) for _ in range(2))

        ranks: dict[str, Any] = {"tp_group": tp_group, "tp_size": tp_size, "sequence_parallel": sequence_parallel}
        ranks["get_rng_state_tracker"] = get_rng_state_tracker
        gemm: dict[str, Any] = ranks | {"bias": bias, "params_dtype": params_dtype, "device": device}
        gemm["fuse_wgrad_accumulation"] = fuse_wgrad_accumulation
        inward = gemm | {"init_method": init_method, "parallel_mode": "column" if set_parallel_mode else None}
        normalizing = functools.partial(
            LayerNormLinear,
            eps=layernorm_epsilon,
            normalization=normalization,
            zero_centered_gamma=zero_centered_gamma,
            return_layernorm_output=return_layernorm_output,
        )

        def projection(make: Callable[..., Any], is_split: bool, *names: str) -> Any:
            parts = {name: size * (num_attention_heads if name == "query" else groups) for name in names}
            return make(hidden_size, sum(parts.values()), parameters_split=parts if is_split else None, **inward)

        if attention_type != "cross":
            qkv = projection(normalizing if input_layernorm else Linear, not fuse_qkv_params, "query", "key", "value")
            self.add_module("layernorm_qkv" if input_layernorm else "qkv", qkv)
        elif input_layernorm:
            self.layernorm_query = projection(normalizing, not fuse_qkv_params, "query")
        else:
            self.query_layer = projection(Linear, False, "query")
        if attention_type == "cross":
            self.key_value = projection(Linear, not fuse_qkv_params, "key", "value")
        self.core_attention = DotProductAttention(
            num_attention_heads,
            size,
            groups,
            attention_dropout,
            qkv_format,
            attn_mask_type,
            layer_number=layer_number,
            attention_type=attention_type,
            softmax_type=softmax_type,
            softcap=softcap,
            **ranks,
        )
        self.proj = Linear(
            size * num_attention_heads,
            hidden_size,
            init_method=output_layer_init_method,
            return_bias=return_bias,
            parallel_mode="row" if set_parallel_mode else None,
            **gemm,
        )

    @never_compiled
    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Mask = None,
        encoder_output: Tensor | None = None,
        attn_mask_type: str | None = None,
        window_size: Window = None,
        bottom_right_diagonal: bool | None = None,
        is_first_microbatch: bool | None = None,
        checkpoint_core_attention: bool = False,
        inference_params: InferenceParams | None = None,
        rotary_pos_emb: Angles = None,
        core_attention_bias_type: str = "no_bias",
        core_attention_bias: Tensor | None = None,
        alibi_slopes: Tensor | None = None,
        cu_seqlens_q: Tensor | None = None,
        cu_seqlens_kv: Tensor | None = None,
        cu_seqlens_q_padded: Tensor | None = None,
        cu_seqlens_kv_padded: Tensor | None = None,
        max_seqlen_q: int | None = None,
        max_seqlen_kv: int | None = None,
        fast_zero_fill: bool = True,
        pad_between_seqs: bool | None = None,
        *,
        softcap: float | None = None,
        thd_attention_policies: None = None,
        thd_attention_policy_dispatch: str = "auto",
        _adds_input: bool = False,
    ) -> Any:
        """Gives y, then the last bias and the norm's output if they are asked for."""
        if softcap or thd_attention_policies is not None:
            refuse(softcap=softcap or 0.0, thd_attention_policies=thd_attention_policies)
        x, first = hidden_states, is_first_microbatch
        band = attn_mask_type, window_size, bottom_right_diagonal
        bias = core_attention_bias_type, core_attention_bias, alibi_slopes
        tensors = rotary_pos_emb, cu_seqlens_q, attention_mask, inference_params
        options = shortcut_options(band, bias, tensors, first, checkpoint_core_attention, _adds_input)
        if options and (shortcut := self._shortcut_for(x, options)):
            return self._by_batch(shortcut.run, x, self.training)
        self._check_rows("hidden_states", x)
        queries = Side("q", cu_seqlens_q, cu_seqlens_q_padded, max_seqlen_q)
        keys = Side("kv", cu_seqlens_kv, cu_seqlens_kv_padded, max_seqlen_kv)
        if self.attention_type == "self" and cu_seqlens_kv is None:
            keys = replace(queries, name="kv")
        cache = None if inference_params is None or self.attention_type == "cross" else checked_cache(inference_params)
        if not (checkpoint_core_attention or cache) and (
            layer := self._as_layer(x, attention_mask, band, queries, keys, bias, rotary_pos_emb, first)
        ):
            return self._run_as_one(x, layer, _adds_input, options)

        core, angles = self._band_arguments(*band), _pair_of(rotary_pos_emb)
        q, k, v, normalized = self._project(x, encoder_output, first)
        if self.q_norm is not None and self.k_norm is not None and self.qk_norm_before_rope:
            q, k = self.q_norm(q), self.k_norm(k)
        if angles is not None and cache is not None:
            q, k = (
                cache.turned(*pair, self.qkv_format, self.rotary_pos_interleaved)
                for pair in ((q, angles[0]), (k, angles[1]))
            )
        elif angles is not None:
            q, k = self._turned(q, angles[0], queries), self._turned(k, angles[1], keys)
        if self.q_norm is not None and self.k_norm is not None and not self.qk_norm_before_rope:
            q, k = self.q_norm(q), self.k_norm(k)
        for side in (queries, keys):
            core[f"cu_seqlens_{side.name}"], core[f"max_seqlen_{side.name}"] = side.cu_seqlens, side.max_seqlen
            core[f"cu_seqlens_{side.name}_padded"] = side.cu_seqlens_padded
        core |= {"core_attention_bias_type": core_attention_bias_type, "core_attention_bias": core_attention_bias}
        core |= {"alibi_slopes": alibi_slopes, "checkpoint_core_attention": checkpoint_core_attention}
        mixed = self.core_attention(q, k, v, attention_mask, self.qkv_format, inference_params=cache, **core)
        out = self.proj(mixed, is_first_microbatch=first)
        y, *biases = out if isinstance(out, tuple) else (out,)
        return results(x + y if _adds_input else y, *biases, *normalized)

    def _check_rows(self, name: str, x: object) -> None:
        shape = tuple(check_floats(name, x).shape)
        if len(shape) != len(self.qkv_format) - 1:
            raise ValueError(
                f"{name} has the shape {shape}; {self.qkv_format} needs {len(self.qkv_format) - 1} dimensions"
            )

    def _band_arguments(self, kind: str | None, window: Window, bottom_right: bool | None) -> dict[str, Any]:
        return {
            "attn_mask_type": kind or self.attn_mask_type,
            "window_size": window or self.window_size,
            "bottom_right_diagonal": self.bottom_right_diagonal if bottom_right is None else bottom_right,
        }

    def _entrance(self) -> Any:
        if self.attention_type == "cross":
            return self.layernorm_query if self.input_layernorm else self.query_layer
        return self.layernorm_qkv if self.input_layernorm else self.qkv

    def _project(
        self, x: Tensor, encoded: Tensor | None, first: bool | None
    ) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        queries, keys, size = self.core_attention._heads
        out = self._entrance()(x, is_first_microbatch=first)
        projected, *normalized = out if self.return_layernorm_output else (out,)
        counts = [queries, keys, keys]
        heads = []
        if self.attention_type == "cross":
            self._check_rows("encoder_output", encoded)
            heads, counts = [projected.unflatten(-1, (queries, size))], counts[1:]
            projected = self.key_value(encoded, is_first_microbatch=first)
        groups = keys if self.qkv_weight_interleaved else 1
        parts = projected.unflatten(-1, (groups, -1, size)).split([count // groups for count in counts], -2)
        q, k, v = (*heads, *(part.flatten(-3, -2) for part in parts))
        return q, k, v, normalized

    def _turned(self, x: Tensor, angles: Tensor, side: Side) -> Tensor:
        offsets = side.cu_seqlens if side.cu_seqlens_padded is None else side.cu_seqlens_padded
        turned: Tensor = apply_rotary_pos_emb(
            x, angles, self.qkv_format, None, self.rotary_pos_interleaved, cu_seqlens=offsets
        )
        return turned

    def _is_one_layer(self) -> bool:
        """Whether the C++ Attention can stand for the modules inside this one."""
        if self.attention_type != "self" or self.tp_size > 1 or self.return_layernorm_output or self.q_norm is not None:
            return False
        if calibration():  # which must see the second GEMM's input
            return False
        kinds = (LayerNormLinear if self.input_layernorm else Linear, DotProductAttention, Linear)
        entrance, proj = self._entrance(), self.proj
        return all(map(is_bare, (entrance, self.core_attention, proj), kinds)) and entrance._default is proj._default

    def _causal_heads(self, x: Tensor, masking: Masking, angles: tuple[Tensor, Tensor] | None) -> CausalHeads | None:
        """None if the kernels cannot run this call."""
        sizes = self.core_attention._heads
        if not self.core_attention._suits_kernels(x, dtype_for(x, self._entrance()._first_weight()), masking):
            return None
        offsets = None
        if self.qkv_format == "thd":
            if (offsets := _causal.shared_offsets(masking, len(x), x.device)) is None:
                return None
            heads = _causal.packed_heads(sizes, masking.band.left + 1, offsets.starts, offsets.longest)
            length = offsets.longest if offsets.known else 0
        elif masking.band.has_padding:
            return None
        else:
            batch, length = (x.shape[self.qkv_format.index(letter)] for letter in "bs")
            heads = _causal.dense_heads(sizes, masking, batch, length)
        if angles is None:
            return heads
        check_angles(angles[0], x.device, sizes[2], length)
        table = None if angles[0] is not angles[1] or self.rotary_pos_interleaved else kernel_table(angles[0], sizes[2])
        if table is None:
            return None
        if offsets is None:
            positions = torch.arange(length, dtype=torch.int32, device=x.device).repeat(heads.documents)
        else:
            positions = offsets.places()[1].clamp(0, len(table) - 1)
        return heads._replace(rotary_table=table, positions=positions)

    def _by_batch(self, run: Callable[[Tensor, Any], Tensor], x: Tensor, argument: object) -> Tensor:
        """The kernels want each sequence's rows together."""
        if self.qkv_format != "sbhd":
            return run(x, argument)
        return run(x.transpose(0, 1), argument).transpose(0, 1).contiguous()

    def _as_layer(
        self,
        x: Tensor,
        mask: Mask,
        band: BandOptions,
        queries: Side,
        keys: Side,
        bias: BiasOptions,
        angles: Angles,
        first: bool | None,
    ) -> Layer | None:
        """None if the C++ Attention cannot run this call."""
        if not self._is_one_layer():
            return None
        masking = Masking(self.core_attention._band(*self._band_arguments(*band).values()), mask, queries, keys, *bias)
        if (heads := self._causal_heads(x, masking, _pair_of(angles))) is None:
            return None
        entrance = self._entrance()
        order = (
            Interleaving(heads.keys, heads.queries // heads.keys, heads.size) if self.qkv_weight_interleaved else None
        )
        qkv, out = entrance._projection(first, order), self.proj._projection(first)
        check_cols("hidden_states", x, qkv.inputs)
        if (qkv.outputs, out.inputs, out.outputs) != (
            (heads.queries + 2 * heads.keys) * heads.size,
            heads.queries * heads.size,
            qkv.inputs,
        ):
            raise ValueError("the weights of this attention no longer have the shapes that it was made with")
        norms = [entrance._norm()] if self.input_layernorm else []
        return Layer(Kind.ATTENTION, out.outputs, norms, [qkv, out], heads=heads)

    def _run_as_one(self, x: Tensor, layer: Layer, adds_x: bool, options: object) -> Any:
        entrance = self._entrance()
        route = Route.of(x, dtype_for(x, entrance._first_weight()), layer.scalers, self.training, entrance._default)
        layer.adds_x = adds_x and bool(layer.norms)
        y = self._by_batch(route.run, x, layer)
        if options is not None and adds_x == layer.adds_x and not self.proj.return_bias:
            self._remember(route, x, y, options, entrance._default)
        return results(x + y if adds_x and not layer.adds_x else y, *self.proj._returned_bias(y))
