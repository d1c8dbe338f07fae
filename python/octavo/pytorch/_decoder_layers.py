"""Runs each branch of a decoder layer of transformers as one C++ layer, on the parameters of the modules inside it."""

import functools
import importlib
import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .._structs import Kind
from ._abi import never_compiled
from ._autocast import calibration
from ._devices import notice
from ._layer import CausalHeads, Layer, Norm
from ._linear import Linear
from ._losses import causal_lm_loss
from ._peft import adapters_of, base_of
from ._projection import Adapter, Projection
from ._route import Route, autocast_dtype, has_kernels
from ._shortcut import Shortcut, is_bare
from .attention import _causal, _documents

# Their layers compute the same in transformers 5, but for biases, norms of the heads, windows, and layers without RoPE.
_FAMILIES = ("Llama", "Mistral", "Ministral", "Qwen2", "Qwen3", "SmolLM3")
_QKV, _GATE_AND_UP = ("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")
_IGNORED_BY_SDPA = {"cache_position", "num_items_in_batch", "output_hidden_states", "output_attentions", "return_dict"}
_Describe = Callable[[Projection, Projection], Layer | None]  # a branch, from its two GEMMs


def _home_of(family: str) -> str:
    return f"transformers.models.{family.lower()}.modeling_{family.lower()}"


def _norm_of(module: Any) -> Norm:
    return Norm("RMSNorm", module.variance_epsilon, module.weight, None, False)


def _joined(linears: Sequence[Linear], adapters: Sequence[Sequence[Adapter]]) -> Projection | None:
    """`adapters` has those of each layer."""
    parts = [linear._projection(None) for linear in linears]
    if len({(part.scaler, part.inputs, len(part.biases), part.has_main_grad) for part in parts}) > 1:
        return None
    weights, biases = ([one for part in parts for one in getattr(part, name)] for name in ("weights", "biases"))
    firsts = itertools.accumulate((part.outputs for part in parts), initial=0)
    placed = [one._replace(first=first) for own, first in zip(adapters, firsts, strict=False) for one in own]
    if len({(len(one.a), one.a.dtype, one.factor) for one in placed}) > 1:
        return None
    if placed and any(weight.requires_grad for weight in weights):
        return None
    return replace(parts[0], weights=weights, biases=biases, adapters=placed)


class _DecoderLayer(nn.Module):
    """A branch runs module by module if one of its modules has a hook, or is no longer what transformers made."""

    _family: ClassVar[str]
    _linear_kinds: tuple[type, ...]
    _shortcuts: dict[int, Shortcut | None]  # by the kind of layer
    self_attn: Any
    mlp: Any
    input_layernorm: Any
    post_attention_layernorm: Any

    @never_compiled
    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Any = None,
        position_ids: Tensor | None = None,
        past_key_values: Any = None,
        use_cache: bool | None = False,
        position_embeddings: tuple[Tensor, Tensor] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        x, middle = hidden_states, None
        if past_key_values is None and position_embeddings is not None and kwargs.keys() <= _IGNORED_BY_SDPA:
            middle = self._after_attention(x, attention_mask, position_embeddings)
        if past_key_values is not None and self.training and torch.is_grad_enabled():
            notice("attention runs module by module to fill a KV cache; with use_cache=False, training is faster.")
        if middle is None:
            kwargs |= {"attention_mask": attention_mask, "position_ids": position_ids, "use_cache": use_cache}
            kwargs |= {"past_key_values": past_key_values, "position_embeddings": position_embeddings}
            middle = x + self.self_attn(hidden_states=self.input_layernorm(x), **kwargs)[0]
        y = self._after_mlp(middle)
        return middle + self.mlp(self.post_attention_layernorm(middle)) if y is None else y

    def _is_stock(self, module: nn.Module, name: str) -> bool:
        home = _home_of(self._family)
        return is_bare(module, getattr(sys.modules[home], self._family + name)) and module.forward.__module__ == home

    def _after_attention(self, x: Tensor, mask: object, angles: tuple[Tensor, Tensor]) -> Tensor | None:
        attention = self.self_attn
        norms = [self.input_layernorm, *((attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ())]
        if not self._is_stock(attention, "Attention") or attention.config._attn_implementation != "sdpa":
            return None
        size, config = attention.head_dim, attention.config
        is_usual = attention.is_causal and attention.scaling == size**-0.5 and x.dim() == 3
        is_usual &= sys.modules[_home_of(self._family)].apply_rotary_pos_emb.__module__ == _home_of(self._family)
        drops = attention.training and attention.attention_dropout
        if not is_usual or drops or not _causal.suits_heads(x, autocast_dtype(x) or x.dtype, size):
            return None
        heads = _documents.heads_under(mask, (config.num_attention_heads, config.num_key_value_heads, size), x)
        if heads is not None and getattr(attention, "use_rope", True):
            heads = _documents.with_angles(heads, *angles, x)
        if heads is None:
            return None

        def layer_of(qkv: Projection, out: Projection) -> Layer | None:
            if (qkv.outputs, out.inputs) != ((heads.queries + 2 * heads.keys) * size, heads.queries * size):
                return None
            return Layer(Kind.ATTENTION, out.outputs, list(map(_norm_of, norms)), [qkv, out], heads=heads)

        linears = [getattr(attention, name) for name in (*_QKV, "o_proj")]
        return self._add_branch(Kind.ATTENTION, x, norms, linears, layer_of, heads)

    def _after_mlp(self, x: Tensor) -> Tensor | None:
        mlp, norm = self.mlp, self.post_attention_layernorm
        silu = sys.modules["transformers.activations"].SiLUActivation
        if not self._is_stock(mlp, "MLP") or not is_bare(mlp.act_fn, silu, nn.SiLU):
            return None

        def layer_of(up: Projection, down: Projection) -> Layer | None:
            if {len(weight) for weight in up.weights} != {down.inputs}:
                return None
            return Layer(Kind.MLP, down.outputs, [_norm_of(norm)], [up, down], "swiglu")

        linears = [getattr(mlp, name) for name in (*_GATE_AND_UP, "down_proj")]
        return self._add_branch(Kind.MLP, x, [norm], linears, layer_of)

    def _add_branch(
        self,
        kind: Kind,
        x: Tensor,
        norms: Sequence[nn.Module],
        linears: Sequence[Any],
        layer_of: _Describe,
        heads: CausalHeads | None = None,
    ) -> Tensor | None:
        """x + the branch, or None if the kernels cannot stand for its modules."""
        if type(x) is not Tensor or calibration() or not all(self._is_stock(norm, "RMSNorm") for norm in norms):
            return None
        adapters = [adapters_of(linear, *self._linear_kinds) for linear in linears]
        if None in adapters:
            return None
        linears, known = list(map(base_of, linears)), [own or [] for own in adapters]
        dtype, training = autocast_dtype(x) or x.dtype, linears[0].training
        options = (
            [norm.variance_epsilon for norm in norms],
            heads and (heads[:6], [getattr(one, "shape", 0) for one in heads.tensors]),
            [[(id(one.a), id(one.b), one.factor) for one in own] for own in known],
            any(known) and [parameter.requires_grad for linear in linears for parameter in linear.parameters()],
        )
        shortcut = self._shortcuts.pop(kind, None)
        if shortcut is not None and shortcut.suits(self, x, options):
            self._shortcuts[kind] = shortcut
            y = shortcut.run(x, training, heads)
        else:
            layer = self._layer_for(x, dtype, linears, known, layer_of)
            if layer is None:
                return None
            layer.adds_x, layer.has_head_norms = x.dtype == dtype, len(norms) > 1
            y = Route.of(x, dtype, layer.scalers, training, linears[0]._default).run(x, layer)
            shortcut = Shortcut(self, layer, x, options, dtype, linears[0]._default)
            self._shortcuts[kind] = shortcut if shortcut.is_sound else None
        return y if x.dtype == dtype else x + y  # under torch.autocast the residual stream may be FP32

    def _layer_for(
        self,
        x: Tensor,
        dtype: torch.dtype,
        linears: Sequence[Any],
        adapters: Sequence[Sequence[Adapter]],
        layer_of: _Describe,
    ) -> Layer | None:
        if not has_kernels(x, dtype) or not all(is_bare(linear, *self._linear_kinds) for linear in linears):
            return None
        first, *others = [(linear._default, linear.training, linear.weight.dtype) for linear in linears]
        is_split = any(linear.tp_size > 1 or type(linear.weight).__name__ == "DTensor" for linear in linears)
        if is_split or any(other != first for other in others):
            return None
        entrance, last = _joined(linears[:-1], adapters[:-1]), _joined(linears[-1:], adapters[-1:])
        if entrance is None or last is None or not entrance.inputs == last.outputs == x.shape[-1]:
            return None
        return layer_of(entrance, last) if autocast_dtype(x) or x.dtype == last.weights[0].dtype else None


@functools.cache
def _layer_class(family: str) -> type:
    """It keeps its name, by which transformers and Accelerate find the layers to shard or place whole."""
    name = f"{family}DecoderLayer"
    stock = getattr(importlib.import_module(_home_of(family)), name)
    return type(name, (_DecoderLayer, stock), {"_family": family, "__module__": __name__})


def __getattr__(name: str) -> type:
    """Lets pickle find those classes."""
    if (family := name.removesuffix("DecoderLayer")) not in _FAMILIES:
        raise AttributeError(name)
    return _layer_class(family)


def fuse(modules: Iterable[Any], *linear_kinds: type) -> None:
    """Changes the decoder layers and the causal language models among `modules`, whose linear layers are Octavo's."""
    transformers = sys.modules.get("transformers")
    if transformers is None or not transformers.__version__.startswith("5."):
        return
    for module in modules:
        kind, family = type(module), type(module).__name__.removesuffix("DecoderLayer")
        if isinstance(module, transformers.PreTrainedModel):
            if module.loss_type == "ForCausalLM" and not hasattr(module, "_loss_function"):
                module.loss_function = causal_lm_loss
        elif family in _FAMILIES and kind.__module__ == kind.forward.__module__ == _home_of(family):
            module.__class__ = _layer_class(family)
        if isinstance(module, _DecoderLayer):
            module._linear_kinds, module._shortcuts = linear_kinds, {}
            for owner, names in ((module.self_attn, _QKV), (module.mlp, _GATE_AND_UP)):
                linears: list[Any] = [base_of(getattr(owner, name, None)) for name in names]
                if all(type(linear) in linear_kinds for linear in linears):
                    for linear in linears[1:]:
                        linear._borrow_scaler(linears[0])
