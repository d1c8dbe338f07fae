"""A whole layer of a transformer."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._arguments import check_choice, check_share, refuse
from ._abi import never_compiled
from ._base import Initializer, Module
from ._devices import Device
from ._layer import Layer, transformer_of
from ._mlp import LayerNormMLP
from ._norms import LayerNorm, RMSNorm
from ._route import Route, autocast_dtype, check_floats
from ._shortcut import is_bare
from .attention._masks import Mask, Side, Window
from .attention._multi_head import Angles, BandOptions, MultiheadAttention, shortcut_options
from .attention.inference import InferenceParams


def _settled(given: BandOptions, kind: str, window: Window, bottom_right: bool | None) -> BandOptions:
    """A call's options, or else the layer's. None is spelled out, or the attention inside would use its own."""
    return (
        given[0] or kind,
        given[1] or window or (-1, -1),
        (bottom_right if given[2] is None else given[2]) is not False,
    )


class TransformerLayer(Module):
    """Attention, then cross-attention in a "decoder", then an MLP. Each is normalized first and added to its input."""

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        num_attention_heads: int,
        num_gqa_groups: int | None = None,
        layernorm_epsilon: float = 1e-5,
        hidden_dropout: float = 0.1,
        attention_dropout: float = 0.1,
        init_method: Initializer | None = None,
        output_layer_init_method: Initializer | None = None,
        layer_number: int | None = None,
        kv_channels: int | None = None,
        self_attn_mask_type: str = "causal",
        window_size: Window = None,
        bottom_right_diagonal: bool | None = None,
        enc_dec_attn_mask_type: str = "no_mask",
        enc_dec_bottom_right_diagonal: bool | None = None,
        enc_dec_window_size: Window = None,
        tp_group: Any = None,
        tp_size: int = 1,
        params_dtype: torch.dtype | None = None,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        fuse_wgrad_accumulation: bool = False,
        seq_length: int | None = None,
        micro_batch_size: int | None = None,
        sequence_parallel: bool = False,
        apply_residual_connection_post_layernorm: bool = False,
        output_layernorm: bool = False,
        parallel_attention_mlp: bool = False,
        layer_type: str = "encoder",
        drop_path_rate: float = 0.0,
        set_parallel_mode: bool = False,
        fuse_qkv_params: bool = False,
        rotary_pos_interleaved: bool = False,
        zero_centered_gamma: bool = False,
        qkv_weight_interleaved: bool = True,
        ub_tp_comm_overlap: bool = False,
        ub_overlap_ag: bool = True,
        ub_overlap_rs: bool = True,
        ub_overlap_rs_dgrad: bool = False,
        ub_bulk_dgrad: bool = True,
        ub_bulk_wgrad: bool = True,
        bias: bool = True,
        activation: str = "gelu",
        activation_params: dict[str, Any] | None = None,
        normalization: str = "LayerNorm",
        device: Device = "cuda",
        attn_input_format: str = "sbhd",
        name: str | None = None,
        qk_norm_type: str | None = None,
        qk_norm_eps: float = 1e-6,
        qk_norm_before_rope: bool = False,
        softmax_type: str = "vanilla",
        *,
        softcap: float = 0.0,
    ) -> None:
        super().__init__()
        refuse(ub_tp_comm_overlap=ub_tp_comm_overlap)
        check_choice("layer_type", layer_type, ("encoder", "decoder"))
        check_share("hidden_dropout", hidden_dropout)
        check_share("drop_path_rate", drop_path_rate)
        if parallel_attention_mlp and (
            layer_type == "decoder" or apply_residual_connection_post_layernorm or output_layernorm
        ):
            raise ValueError("parallel_attention_mlp needs an encoder whose norms come before its residual connections")
        self._join(tp_group, tp_size, sequence_parallel)
        self.hidden_dropout, self.drop_path_rate, self.layer_type = hidden_dropout, drop_path_rate, layer_type
        self.output_layernorm, self.parallel_attention_mlp = output_layernorm, parallel_attention_mlp
        self.apply_residual_connection_post_layernorm = apply_residual_connection_post_layernorm
        self.attn_input_format, self.layer_number, self.name = attn_input_format, layer_number, name
        self.self_attn_mask_type, self.enc_dec_attn_mask_type = self_attn_mask_type, enc_dec_attn_mask_type
        self.window_size, self.enc_dec_window_size = window_size, enc_dec_window_size
        self.bottom_right_diagonal = bottom_right_diagonal
        self.enc_dec_bottom_right_diagonal = enc_dec_bottom_right_diagonal

        shared: dict[str, Any] = {
            "init_method": init_method,
            "output_layer_init_method": output_layer_init_method,
            "tp_group": tp_group,
            "tp_size": tp_size,
            "sequence_parallel": sequence_parallel,
            "set_parallel_mode": set_parallel_mode,
            "get_rng_state_tracker": get_rng_state_tracker,
            "fuse_wgrad_accumulation": fuse_wgrad_accumulation,
            "return_layernorm_output": apply_residual_connection_post_layernorm,
            "zero_centered_gamma": zero_centered_gamma,
            "normalization": normalization,
            "bias": bias,
            "params_dtype": params_dtype,
            "device": device,
        }
        attention: dict[str, Any] = shared | {
            "hidden_size": hidden_size,
            "num_attention_heads": num_attention_heads,
            "num_gqa_groups": num_gqa_groups,
            "kv_channels": kv_channels,
            "attention_dropout": attention_dropout,
            "layernorm_epsilon": layernorm_epsilon,
            "layer_number": layer_number,
            "fuse_qkv_params": fuse_qkv_params,
            "qkv_weight_interleaved": qkv_weight_interleaved,
            "rotary_pos_interleaved": rotary_pos_interleaved,
            "qkv_format": attn_input_format,
            "qk_norm_type": qk_norm_type,
            "qk_norm_eps": qk_norm_eps,
            "qk_norm_before_rope": qk_norm_before_rope,
            "softmax_type": softmax_type,
            "softcap": softcap,
        }
        self.self_attention = MultiheadAttention(
            attn_mask_type=self_attn_mask_type,
            window_size=window_size,
            bottom_right_diagonal=bottom_right_diagonal,
            input_layernorm=not output_layernorm,
            **attention,
        )
        if layer_type == "decoder":
            self.inter_attention = MultiheadAttention(
                attn_mask_type=enc_dec_attn_mask_type,
                window_size=enc_dec_window_size,
                bottom_right_diagonal=enc_dec_bottom_right_diagonal,
                input_layernorm=True,
                attention_type="cross",
                **attention,
            )
        self.layernorm_mlp = LayerNormMLP(
            hidden_size,
            ffn_hidden_size,
            layernorm_epsilon,
            activation=activation,
            activation_params=activation_params,
            **shared,
        )
        if output_layernorm:
            self.layernorm = (RMSNorm if normalization == "RMSNorm" else LayerNorm)(
                hidden_size, layernorm_epsilon, self.sequence_parallel, params_dtype, zero_centered_gamma, device=device
            )

    @never_compiled
    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Mask = None,
        self_attn_mask_type: str | None = None,
        window_size: Window = None,
        bottom_right_diagonal: bool | None = None,
        encoder_output: Tensor | None = None,
        enc_dec_attn_mask: Mask = None,
        enc_dec_attn_mask_type: str | None = None,
        enc_dec_window_size: Window = None,
        enc_dec_bottom_right_diagonal: bool | None = None,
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
    ) -> Tensor:
        if softcap or thd_attention_policies is not None:
            refuse(softcap=softcap or 0.0, thd_attention_policies=thd_attention_policies)
        band = self_attn_mask_type, window_size, bottom_right_diagonal
        bias = core_attention_bias_type, core_attention_bias, alibi_slopes
        tensors = rotary_pos_emb, cu_seqlens_q, attention_mask, inference_params
        options = shortcut_options(band, bias, tensors, is_first_microbatch, checkpoint_core_attention)
        if options and (shortcut := self._shortcut_for(hidden_states, options)):
            return self.self_attention._by_batch(shortcut.run, hidden_states, self.training)
        band = _settled(band, self.self_attn_mask_type, self.window_size, self.bottom_right_diagonal)
        x = check_floats("hidden_states", hidden_states)
        x = x.to(autocast_dtype(x) or x.dtype)
        if not checkpoint_core_attention and inference_params is None and self._is_one_layer():
            self.self_attention._check_rows("hidden_states", x)
            lengths = cu_seqlens_q, cu_seqlens_q_padded, max_seqlen_q
            call = attention_mask, band, Side("q", *lengths), Side("kv", *lengths), bias, rotary_pos_emb
            mlp = self.layernorm_mlp._as_branch(x, is_first_microbatch)
            if mlp and (attention := self.self_attention._as_layer(x, *call, is_first_microbatch)):
                return self._run_as_one(hidden_states, x.dtype, transformer_of(attention, mlp), options)

        micro_batch = {"is_first_microbatch": is_first_microbatch}
        shared = micro_batch | {
            "checkpoint_core_attention": checkpoint_core_attention,
            "inference_params": inference_params,
            "rotary_pos_emb": rotary_pos_emb,
            "core_attention_bias_type": core_attention_bias_type,
            "core_attention_bias": core_attention_bias,
            "alibi_slopes": alibi_slopes,
            "cu_seqlens_q": cu_seqlens_q,
            "cu_seqlens_q_padded": cu_seqlens_q_padded,
            "max_seqlen_q": max_seqlen_q,
        }
        own = (attention_mask, None, *band)
        if self.parallel_attention_mlp:
            branch = self.self_attention(x, *own, **shared) + self.layernorm_mlp(x, **micro_batch)
            return x + self._dropped(branch, self.drop_path_rate)
        x = self._add(self.self_attention, self.drop_path_rate, x, *own, **shared)
        if self.layer_type == "decoder":
            given = enc_dec_attn_mask_type, enc_dec_window_size, enc_dec_bottom_right_diagonal
            band = _settled(
                given, self.enc_dec_attn_mask_type, self.enc_dec_window_size, self.enc_dec_bottom_right_diagonal
            )
            keys = {
                "cu_seqlens_kv": cu_seqlens_kv,
                "cu_seqlens_kv_padded": cu_seqlens_kv_padded,
                "max_seqlen_kv": max_seqlen_kv,
            }
            x = self._add(self.inter_attention, 0, x, enc_dec_attn_mask, encoder_output, *band, **shared, **keys)
        x = self._add(self.layernorm_mlp, self.drop_path_rate, x, **micro_batch)
        y: Tensor = self.layernorm(x) if self.output_layernorm else x
        return y

    def _is_one_layer(self) -> bool:
        """Whether the C++ TransformerLayer can stand for the two modules inside this one."""
        attention, mlp = self.self_attention, self.layernorm_mlp
        return (
            self.layer_type == "encoder"
            and not (self.parallel_attention_mlp or self.output_layernorm)
            and self._adds_directly(self.drop_path_rate)
            and is_bare(attention, MultiheadAttention)
            and is_bare(mlp, LayerNormMLP)
            and attention.input_layernorm
            and not getattr(proj := attention.proj, "return_bias", True)
            and getattr(proj, "_default", None) is mlp._default
            and self.training == attention.training == mlp.training
        )

    def _run_as_one(self, x: Tensor, dtype: torch.dtype, layer: Layer, options: object) -> Tensor:
        default = self.layernorm_mlp._default
        route = Route.of(x, dtype, layer.scalers, self.training, default)
        y = self.self_attention._by_batch(route.run, x, layer)
        if options is not None:
            self._remember(route, x, y, options, default)
        return y

    def _adds_directly(self, path_rate: float) -> bool:
        """Whether a branch's last GEMM can add the branch's input."""
        drops = self.training and (self.hidden_dropout or path_rate)
        return not drops and not self.apply_residual_connection_post_layernorm

    def _add(self, branch: torch.nn.Module, path_rate: float, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if is_bare(branch, MultiheadAttention, LayerNormMLP) and self._adds_directly(path_rate):
            y: Tensor = branch(x, *args, **kwargs, _adds_input=True)
            return y
        out = branch(x, *args, **kwargs)
        y, residual = out if isinstance(out, tuple) else (out, x)
        return torch.add(residual, self._dropped(y, path_rate))

    def _dropped(self, y: Tensor, path_rate: float) -> Tensor:
        y = F.dropout(y, self.hidden_dropout, self.training)
        if not self.training or not path_rate:
            return y
        shape = [size if index == max(self.attn_input_format.find("b"), 0) else 1 for index, size in enumerate(y.shape)]
        return y * F.dropout(y.new_ones(shape), path_rate)
