"""A whole transformer layer."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from ..._arguments import check_choice, divided
from .._kernels import run_layer
from .._layer import Layer, transformer_of
from ..sharding import W_FSDP_AXES, W_JOINED_AXES, W_NO_SHARD_AXES, W_TP_AXES
from ._arrays import dropped, floats
from ._attention import MultiHeadAttention, is_adapted
from ._core_attention import Window
from ._dense import LayerNorm
from ._mlp import Activation, LayerNormMLP
from ._parameters import ZEROS, Initializer
from ._relative import RelativePositionBiases


class TransformerLayerType(enum.Enum):
    """A DECODER also attends to an encoder's output. A GPT's layers are of the type ENCODER."""

    ENCODER = "encoder"
    DECODER = "decoder"


class TransformerLayer(nn.Module):
    """Self-attention, a decoder's cross-attention, and an MLP, each with its norm and its residual connection."""

    hidden_size: int = 512
    mlp_hidden_size: int = 2048
    num_attention_heads: int = 8
    num_gqa_groups: int | None = None
    layernorm_type: str = "layernorm"
    layernorm_epsilon: float = 1e-6
    zero_centered_gamma: bool = False
    hidden_dropout: float = 0.1
    hidden_dropout_dims: Sequence[int] = ()
    attention_dropout: float = 0.1
    intermediate_dropout: float = 0.0
    intermediate_dropout_dims: Sequence[int] = ()
    dropout_rng_name: str = "dropout"
    mha_kernel_init: Initializer | None = None
    mlp_kernel_init: Initializer | None = None
    mlp_activations: Sequence[Activation] = ("gelu",)
    mlp_activation_params: None = None
    use_bias: bool = False
    bias_init: Initializer = ZEROS
    apply_residual_connection_post_layernorm: bool = False
    output_layernorm: bool = False
    float32_attention_logits: bool = False  # they always are
    layer_type: TransformerLayerType = TransformerLayerType.ENCODER
    self_attn_mask_type: str = "causal"
    self_attn_bias_type: str | None = None
    enable_relative_embedding: bool = True
    relative_embedding: Callable[[int, int, bool], Array] | None = None
    enable_rotary_pos_emb: bool = False
    rotary_pos_emb_windows: tuple[int, int] = (1, 10000)
    rotary_pos_emb_group_method: str = "consecutive"
    low_rank_adaptation_scope: str = "none"
    low_rank_adaptation_dim: int = 32
    low_rank_adaptation_alpha: float | None = None
    dtype: DTypeLike = jnp.float32
    drop_path: float = 0.0
    fuse_qkv_params: bool = True
    transpose_batch_sequence: bool = False
    enable_sequence_parallel: bool = False  # a layout, which changes no result
    scale_attn_logits: bool = False
    scaled_query_init: bool = True
    window_size: Window = None
    softmax_type: str = "vanilla"

    @nn.compact
    def __call__(
        self,
        inputs: Array,
        encoded: Array | None = None,
        attention_mask: Array | None = None,
        encoder_decoder_mask: Array | None = None,
        deterministic: bool = False,
        decode: bool = False,
        max_decode_length: int | None = None,
    ) -> Array:
        check_choice("layer_type", self.layer_type, list(TransformerLayerType))
        x, is_decoder = floats("inputs", inputs, 3), self.layer_type is TransformerLayerType.DECODER
        if x.shape[-1] != self.hidden_size:
            raise ValueError(f"inputs has the shape {x.shape}, and its last dimension must be {self.hidden_size}")
        attention = self._attention(
            name="self_attention" if is_decoder else "attention",
            input_layernorm=not self.output_layernorm,
            attn_mask_type=self.self_attn_mask_type,
            attn_bias_type=self.self_attn_bias_type,
            window_size=self.window_size,
        )
        mlp, bias = self._mlp(), self._bias(x, attention, decode, max_decode_length)

        has_dropout = not deterministic and (self.hidden_dropout or self.drop_path)
        has_usual_norms = not (self.output_layernorm or self.apply_residual_connection_post_layernorm)
        is_plain = has_usual_norms and not (is_decoder or has_dropout or decode)
        if is_plain and (layer := self._as_layer(attention, mlp, attention_mask, bias, deterministic)):
            return attention._batch_first(run_layer(layer, attention._batch_first(x)))

        add = functools.partial(self._added, deterministic=deterministic)
        x = add(x, *attention(x, None, attention_mask, bias, decode=decode, deterministic=deterministic))
        if is_decoder:
            cross = self._attention(name="encoder_decoder_attention", attn_mask_type="padding")
            memory = floats("encoded", encoded, 3)
            branch = cross(x, memory, encoder_decoder_mask, decode=decode, deterministic=deterministic)
            x = add(x, *branch, may_skip=False)
        x = add(x, *mlp(x, deterministic))
        return self._last_norm()(x) if self.output_layernorm else x

    @nn.nowrap
    def _as_layer(
        self,
        attention: MultiHeadAttention,
        mlp: LayerNormMLP,
        mask: Array | None,
        bias: Array | None,
        deterministic: bool,
    ) -> Layer | None:
        """None if the kernels cannot run both branches as one."""
        softmax = attention._softmax(mask, bias, deterministic)
        first = attention._as_layer(*attention._declare(self.hidden_size, None), softmax)
        second = mlp._as_layer(*mlp._declare((self.hidden_size,)), deterministic)
        return transformer_of(first, second) if first and second else None

    @nn.nowrap
    def _added(self, x: Array, y: Array, normalized: Array | None, deterministic: bool, may_skip: bool = True) -> Array:
        """A branch's result on its residual. `drop_path` skips the branch for whole sequences."""
        if not deterministic:
            y = dropped(self, y, self.hidden_dropout, self.dropout_rng_name, self.hidden_dropout_dims)
            within_sequence = 1 - self.transpose_batch_sequence, 2
            y = dropped(self, y, self.drop_path * may_skip, self.dropout_rng_name, within_sequence)
        return y + (x if normalized is None else normalized)

    @nn.nowrap
    def _bias(self, x: Array, attention: MultiHeadAttention, decode: bool, longest: int | None) -> Array | None:
        if not self.enable_relative_embedding:
            return None
        embedding = self.relative_embedding or RelativePositionBiases(
            num_buckets=32,
            max_distance=128,
            num_attention_heads=self.num_attention_heads,
            embedding_init=nn.initializers.variance_scaling(1.0, "fan_avg", "uniform"),
            dtype=self.dtype,
            name="relpos_bias",
        )
        length = x.shape[1 - self.transpose_batch_sequence]
        if decode and attention.has_variable("cache", "cached_key"):
            length = longest or attention.get_variable("cache", "cached_key").shape[1]
        return embedding(length, length, self.layer_type is TransformerLayerType.ENCODER)

    @nn.nowrap
    def _attention(self, **options: Any) -> MultiHeadAttention:
        shared = (
            *("num_attention_heads", "num_gqa_groups", "attention_dropout", "dropout_rng_name", "layernorm_type"),
            *("layernorm_epsilon", "zero_centered_gamma", "use_bias", "bias_init", "enable_rotary_pos_emb"),
            *("rotary_pos_emb_windows", "rotary_pos_emb_group_method", "low_rank_adaptation_scope"),
            *("low_rank_adaptation_dim", "low_rank_adaptation_alpha", "dtype", "fuse_qkv_params"),
            *("transpose_batch_sequence", "scale_attn_logits", "scaled_query_init", "softmax_type"),
        )
        return MultiHeadAttention(
            head_dim=divided("hidden_size", self.hidden_size, "num_attention_heads", self.num_attention_heads),
            return_layernorm_output=self.apply_residual_connection_post_layernorm,
            kernel_init=self.mha_kernel_init,
            **{name: getattr(self, name) for name in shared} | options,
        )

    @nn.nowrap
    def _mlp(self) -> LayerNormMLP:
        return LayerNormMLP(
            intermediate_dim=self.mlp_hidden_size,
            layernorm_type=self.layernorm_type,
            epsilon=self.layernorm_epsilon,
            zero_centered_gamma=self.zero_centered_gamma,
            scale_axes=(W_NO_SHARD_AXES,),
            ln_bias_axes=(W_NO_SHARD_AXES,),
            kernel_init=self.mlp_kernel_init,
            kernel_axes_1=(W_FSDP_AXES, W_JOINED_AXES, W_TP_AXES),
            kernel_axes_2=(W_TP_AXES, W_FSDP_AXES),
            use_bias=self.use_bias,
            bias_init=self.bias_init,
            bias_axes_1=(W_JOINED_AXES, W_TP_AXES),
            bias_axes_2=(W_NO_SHARD_AXES,),
            return_layernorm_output=self.apply_residual_connection_post_layernorm,
            activations=self.mlp_activations,
            activation_params=self.mlp_activation_params,
            intermediate_dropout_rng_name=self.dropout_rng_name,
            intermediate_dropout_rate=self.intermediate_dropout,
            intermediate_hidden_dropout_dims=self.intermediate_dropout_dims,
            enable_low_rank_adaptation=is_adapted(self.low_rank_adaptation_scope, "mlp"),
            low_rank_adaptation_dim=self.low_rank_adaptation_dim,
            low_rank_adaptation_alpha=self.low_rank_adaptation_alpha,
            dtype=self.dtype,
            transpose_batch_sequence=self.transpose_batch_sequence,
            name="mlp",
        )

    @nn.nowrap
    def _last_norm(self) -> LayerNorm:
        return LayerNorm(
            epsilon=self.layernorm_epsilon,
            layernorm_type=self.layernorm_type,
            zero_centered_gamma=self.zero_centered_gamma,
            scale_axes=(W_NO_SHARD_AXES,),
            bias_axes=(W_NO_SHARD_AXES,),
            dtype=self.dtype,
            transpose_batch_sequence=self.transpose_batch_sequence,
            name="output_layernorm",
        )
