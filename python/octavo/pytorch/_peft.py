"""Reads PEFT's LoRA layers, so that the kernels can add an adapter within its base's GEMM."""

from typing import Any

from torch import nn

from ._abi import DTYPES
from ._projection import Adapter
from ._shortcut import is_bare


def _is_lora(layer: nn.Module) -> bool:
    kind = type(layer)
    return kind.__name__ == "Linear" and kind.__module__ == kind.forward.__module__ == "peft.tuners.lora.layer"


def base_of(layer: Any) -> Any:
    return layer.base_layer if _is_lora(layer) else layer


def adapters_of(layer: Any, *linear_kinds: type) -> list[Adapter] | None:
    """The one that is active, if any is. None if the layer does more than add that, as with dropout or DoRA."""
    if not _is_lora(layer):
        return []
    if not is_bare(layer, type(layer)) or (layer.disable_adapters and layer.merged):
        return None
    names = (
        [] if layer.disable_adapters or layer.merged else [one for one in layer.active_adapters if one in layer.lora_A]
    )
    if not names:
        return []
    name, weight = names[0], layer.base_layer.weight
    a, b, dropout = layer.lora_A[name], layer.lora_B[name], layer.lora_dropout[name]
    drops = not is_bare(dropout, nn.Identity, nn.Dropout) or (dropout.training and getattr(dropout, "p", 0))
    if len(names) > 1 or name in layer.lora_variant or drops:
        return None
    for linear in (a, b):
        has_bias = linear.bias is not None and linear.bias.numel()
        if not is_bare(linear, nn.Linear, *linear_kinds) or has_bias or type(linear.weight) is not nn.Parameter:
            return None
    rank = len(a.weight)
    fits = (a.weight.shape, b.weight.shape) == ((rank, weight.shape[1]), (len(weight), rank))
    is_alike = a.weight.dtype == b.weight.dtype in DTYPES and a.weight.device == b.weight.device == weight.device
    return [Adapter(a.weight, b.weight, layer.scaling[name])] if fits and is_alike else None
