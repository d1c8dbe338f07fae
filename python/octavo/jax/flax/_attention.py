"""Attention with its projections."""

from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from ..._arguments import check_choice, check_count
from ..._structs import Kind
from .._kernels import run_layer
from .._layer import Layer, Projection, Rotary
from .._rotary import neighbours_apart, rotated
from ..sharding import W_FSDP_AXES, W_JOINED_AXES, W_NO_SHARD_AXES, W_TP_AXES
from ._arrays import floats
from ._core_attention import Softmax, Window, key_heads
from ._dense import Dense, DenseGeneral, LayerNormDenseGeneral
from ._parameters import ZEROS, Initializer, side_by_side

_NORMAL = nn.initializers.variance_scaling(1.0, "fan_in", "normal")
_ADAPTED = ("qkv_proj", "output_proj", "mlp")


def is_adapted(scope: str | None, part: str) -> bool:
    """Whether a `low_rank_adaptation_scope` has this part."""
    scope = (scope or "none").lower()
    check_choice(
        "low_rank_adaptation_scope", scope, ("none", "all", *_ADAPTED, *(f"exclude_{one}" for one in _ADAPTED))
    )
    return scope in ("all", part) or (scope.startswith("exclude_") and scope != f"exclude_{part}")


def _joined(parts: list[Dense]) -> Dense:
    """One GEMM for those that read the same input. It has the first's norm and scales, and no adapter."""
    first, projections = parts[0], [part.projection for part in parts]
    biases = [one.bias for one in projections if one.bias is not None]
    kernel = jnp.concatenate([one.kernel for one in projections], 1)
    return Dense(
        first.norm, Projection(kernel, jnp.concatenate(biases) if biases else None, projections[0].scales), None
    )


class MultiHeadAttention(nn.Module):
    """A norm, the projections and attention. It gives y, and the norm's output or None."""

    head_dim: int
    num_attention_heads: int
    num_gqa_groups: int | None = None
    attention_dropout: float = 0.0
    dropout_rng_name: str = "dropout"
    input_layernorm: bool = True
    layernorm_type: str = "layernorm"
    layernorm_epsilon: float = 1e-6
    return_layernorm_output: bool = False
    zero_centered_gamma: bool = False
    kernel_init: Initializer | None = None
    use_bias: bool = False
    bias_init: Initializer = ZEROS
    attn_mask_type: str = "causal"
    attn_bias_type: str | None = None
    enable_rotary_pos_emb: bool = False
    rotary_pos_emb_windows: tuple[int, int] = (1, 10000)
    rotary_pos_emb_group_method: str = "consecutive"
    low_rank_adaptation_scope: str = "none"
    low_rank_adaptation_dim: int = 32
    low_rank_adaptation_alpha: float | None = None
    dtype: DTypeLike = jnp.float32
    fuse_qkv_params: bool = True
    transpose_batch_sequence: bool = False
    enable_sequence_parallel: bool = False  # a layout, which changes no result
    scale_attn_logits: bool = False
    scaled_query_init: bool = True
    float32_logits: bool = False  # they always are
    window_size: Window = None
    softmax_type: str = "vanilla"

    def __call__(
        self,
        inputs_q: Array,
        inputs_kv: Array | None = None,
        mask: Array | None = None,
        bias: Array | None = None,
        *,
        decode: bool = False,
        deterministic: bool = False,
    ) -> tuple[Array, Array | None]:
        """It is self-attention if `inputs_kv` is None, or is the very object `inputs_q`."""
        x = self._batch_first(floats("inputs_q", inputs_q, 3))
        is_self = inputs_kv is None or inputs_kv is inputs_q
        memory = None if is_self else self._batch_first(floats("inputs_kv", inputs_kv, 3)).astype(x.dtype)
        if memory is not None and len(memory) != len(x):
            raise ValueError(f"inputs_q has {len(x)} sequences and inputs_kv {len(memory)}, and they must agree")
        parts, out = self._declare(x.shape[-1], None if memory is None else memory.shape[-1])
        if self.return_layernorm_output or any(part.adapter for part in parts):
            x, parts[0] = parts[0].apart(x)

        softmax = self._softmax(mask, bias, deterministic)
        if is_self and not decode and (layer := self._as_layer(parts, out, softmax)):
            y = run_layer(layer, x)
        else:
            q, k, v = self._projected(parts, x, memory)
            y = out(jax.lax.collapse(self._attend(q, k, v, softmax, decode, is_self), 2))
        return self._batch_first(y), self._batch_first(x) if self.return_layernorm_output else None

    @nn.compact
    def _declare(self, cols: int, memory_cols: int | None) -> tuple[list[Dense], Dense]:
        """The projections that give the queries, the keys and the values, in that order; and the last one."""
        check_count("head_dim", self.head_dim)
        init = self.kernel_init or _NORMAL
        query_cols, key_cols = self.num_attention_heads * self.head_dim, key_heads(self) * self.head_dim

        def query_init(*arguments: Any) -> Array:
            return init(*arguments) / (self.head_dim**0.5 if self.scaled_query_init else 1)

        def options(name: str, size: int, *inits: Initializer) -> dict[str, Any]:
            joined = (W_JOINED_AXES,) * (len(inits) > 1)
            return {
                "name": name,
                "features": (len(inits), size) if joined else size,
                "kernel_init": side_by_side(inits),
                "kernel_axes": (W_TP_AXES, W_FSDP_AXES) if name == "out" else (W_FSDP_AXES, *joined, W_TP_AXES),
                "use_bias": self.use_bias,
                "bias_init": self.bias_init,
                "bias_axes": (W_NO_SHARD_AXES,) if name == "out" else (*joined, W_TP_AXES),
                "enable_low_rank_adaptation": is_adapted(
                    self.low_rank_adaptation_scope, "output_proj" if name == "out" else "qkv_proj"
                ),
                "low_rank_adaptation_dim": self.low_rank_adaptation_dim,
                "low_rank_adaptation_alpha": self.low_rank_adaptation_alpha,
                "dtype": self.dtype,
            }

        if self.fuse_qkv_params and memory_cols is None and query_cols == key_cols:
            first, others = options("qkv", query_cols, query_init, init, init), []
        elif self.fuse_qkv_params:
            first, others = options("query", query_cols, query_init), [options("kv", key_cols, init, init)]
        else:
            first = options("query", query_cols, query_init)
            others = [options(name, key_cols, init) for name in ("key", "value")]
        entrance = LayerNormDenseGeneral(
            enable_layernorm=self.input_layernorm,
            layernorm_type=self.layernorm_type,
            epsilon=self.layernorm_epsilon,
            zero_centered_gamma=self.zero_centered_gamma,
            scale_axes=(W_NO_SHARD_AXES,),
            ln_bias_axes=(W_NO_SHARD_AXES,),
            **first,
        )
        parts = [entrance._declare((cols,))]
        for other in others:
            starts_gemm = memory_cols is not None and other is others[0]
            parts.append(DenseGeneral(**other)._declare((memory_cols or cols,), has_scales=starts_gemm))
        return parts, DenseGeneral(**options("out", cols, init))._declare((query_cols,))

    @nn.nowrap
    def _batch_first(self, x: Array) -> Array:
        """Or back again."""
        return x.swapaxes(0, 1) if self.transpose_batch_sequence else x

    @nn.nowrap
    def _softmax(self, mask: Array | None, bias: Array | None, deterministic: bool) -> Softmax:
        return Softmax(self, self.head_dim**-0.5 if self.scale_attn_logits else 1.0, mask, bias, deterministic)

    @nn.nowrap
    def _rotary(self) -> Rotary | None:
        if not self.enable_rotary_pos_emb:
            return None
        check_choice("rotary_pos_emb_group_method", self.rotary_pos_emb_group_method, ("consecutive", "alternate"))
        if self.head_dim % 2:
            raise ValueError(f"head_dim is {self.head_dim}, and must be even for rotary positions")
        return Rotary(*self.rotary_pos_emb_windows)

    @nn.nowrap
    def _queries_apart(self, qkv: Array) -> list[Array]:
        return jnp.split(qkv, (self.num_attention_heads * self.head_dim,), -1)

    @nn.nowrap
    def _paired(self, q: Array, kv: Array) -> list[Array]:
        """The queries and the keys, with their columns as `Rotary` pairs them; and the values."""
        k, v = jnp.split(kv, 2, -1)
        if self._rotary() and self.rotary_pos_emb_group_method == "consecutive":
            q, k = neighbours_apart(q, self.head_dim), neighbours_apart(k, self.head_dim)
        return [q, k, v]

    @nn.nowrap
    def _as_layer(self, parts: list[Dense], out: Dense, softmax: Softmax) -> Layer | None:
        """For self-attention. None if the kernels cannot run all of it as one."""
        heads = softmax.causal_heads(self.num_attention_heads, key_heads(self), self.head_dim)
        if heads is None or any(part.adapter for part in (*parts, out)):
            return None
        factor = softmax.query_factor(self.head_dim)

        def for_kernels(columns: Array) -> Array:
            """They have one softmax scale and one pairing of columns, so any other goes into the weights."""
            q, k, v = self._paired(*self._queries_apart(columns if factor == 1 else columns.astype(jnp.float32)))
            return jnp.concatenate((q * factor, k, v), -1)

        qkv = _joined(parts)
        kernel, bias = jax.tree.map(for_kernels, (qkv.projection.kernel, qkv.projection.bias))
        projections = replace(qkv.projection, kernel=kernel, bias=bias), out.projection
        return Layer(Kind.ATTENTION, qkv.norms, projections, heads=replace(heads, rotary=self._rotary()))

    @nn.nowrap
    def _projected(self, parts: list[Dense], x: Array, memory: Array | None) -> list[Array]:
        """The queries, the keys and the values, as [batch, length, heads, size]."""

        def project(group: list[Dense], rows: Array) -> Array:
            adapted = [part.adapter(rows) for part in group if part.adapter]
            y = _joined(group)(rows)
            return y + jnp.concatenate(adapted, -1) if adapted else y

        if memory is None:
            q, kv = self._queries_apart(project(parts, x))
        else:
            q, kv = project(parts[:1], x), project(parts[1:], memory)
        return [
            one.reshape(*one.shape[:2], one.shape[2] // self.head_dim, self.head_dim) for one in self._paired(q, kv)
        ]

    @nn.nowrap
    def _attend(self, q: Array, k: Array, v: Array, softmax: Softmax, decode: bool, is_self: bool) -> Array:
        """With `decode`, `init` makes a KV cache as long as its input, and each later call adds its tokens to it.

        Cross-attention keeps only the position.
        """
        start = self.get_variable("cache", "cache_index") if decode else None
        if rotary := self._rotary():
            position = 0 if start is None else start
            q, k = rotated(q, rotary, position), rotated(k, rotary, position if is_self else 0)
        if start is None:
            if decode:
                empty = {"cached_key": k, "cached_value": v} if is_self else {}
                for name, array in (empty | {"cache_index": jnp.int32(0)}).items():
                    self.put_variable("cache", name, jnp.zeros_like(array))
            return softmax.attend(q, k, v)

        self.put_variable("cache", "cache_index", start + q.shape[1])
        softmax = replace(softmax, bias=_rows_of(softmax.bias, start, q), mask=_rows_of(softmax.mask, start, q))
        if not is_self:
            return softmax.attend(q, k, v)
        k, v = self._cached("cached_key", k, start), self._cached("cached_value", v, start)
        # XLA would move a write past the cache's end back inside it, and say nothing.
        return jnp.where(start + q.shape[1] > k.shape[1], jnp.nan, softmax.attend(q, k, v, start))

    @nn.nowrap
    def _cached(self, name: str, new: Array, start: Array) -> Array:
        whole = jax.lax.dynamic_update_slice_in_dim(self.get_variable("cache", name), new, start, 1)
        self.put_variable("cache", name, whole)
        return whole


def _rows_of(array: Array | None, start: Array, q: Array) -> Array | None:
    """Those of the queries at hand, if a bias or a mask covers a whole KV cache."""
    if array is None or array.ndim != 4 or array.shape[2] <= q.shape[1]:
        return array
    return jax.lax.dynamic_slice_in_dim(array, start, q.shape[1], 2)
