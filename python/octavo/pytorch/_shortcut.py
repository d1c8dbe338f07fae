"""Lets a module whose call was one C++ layer repeat it, without the checks and choices that led there."""

import operator
import weakref
from typing import Any

import torch
from torch import Tensor, nn

from ._autocast import Settings
from ._casting import Repeats, casting_for
from ._kernels import run_layer
from ._layer import CausalHeads, Layer

_facts_of = operator.attrgetter("shape", "dtype", "device", "layout")
_changes = 0


def forget_shortcuts() -> None:
    """After an attribute of any module has changed."""
    global _changes
    _changes += 1


def _hooks_of(module: nn.Module) -> tuple[dict[int, Any], ...]:
    return module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks


def is_bare(module: nn.Module, *kinds: type) -> bool:
    """Whether it is still what it was made as, and nobody waits for its call."""
    return type(module) in kinds and not any(_hooks_of(module)) and "forward" not in module.__dict__


class Shortcut:
    def __init__(
        self, module: nn.Module, layer: Layer, x: Tensor, options: object, dtype: torch.dtype, default: Settings
    ) -> None:
        modules = list(module.modules())
        self._owner, self._layer, self._dtype, self._kind = weakref.ref(module), layer, dtype, x.device.type
        self._default = default
        keeps_casts = any(projection.keeps_cast for projection in layer.projections)
        self._casting_for = casting_for if keeps_casts else Repeats().casting_for
        self._hooks = [hooks for inner in modules[1:] for hooks in _hooks_of(inner)]
        tables: list[dict[str, Any]] = [table for one in modules for table in (one._parameters, one._modules)]
        self._tables = [table for table in tables for _ in table]
        self._names = [name for table in tables for name in table]
        self._members = [member for table in tables for member in table.values()]
        self._parameters = [operand for operand in layer.operands if operand is not None]
        self._key = self._key_of(x, options)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of its module has none."""
        return type(None), ()

    @property
    def is_sound(self) -> bool:
        """Whether the layer reads nothing but registered parameters, and preparing it had no other effect."""
        is_own = set(map(id, self._parameters)) <= set(map(id, self._members))
        return is_own and not any(one.has_main_grad or one.is_sharded for one in self._layer.projections)

    def _key_of(self, x: Tensor, options: object) -> tuple[Any, ...]:
        autocast = torch.is_autocast_enabled(self._kind) and torch.get_autocast_dtype(self._kind)
        return _changes, autocast, options, _facts_of(x), *map(_facts_of, self._parameters)

    def suits(self, module: nn.Module, x: object, options: object) -> bool:
        return (
            type(x) is Tensor
            and not x.is_nested
            and self._owner() is module
            and not any(self._hooks)
            and all(map(operator.is_, map(dict.get, self._tables, self._names), self._members))
            and self._key == self._key_of(x, options)
        )

    def run(self, x: Tensor, training: bool, heads: CausalHeads | None = None) -> Tensor:
        """`heads` may differ from the first call's in its tensors' values alone."""
        if heads is not None:
            self._layer.heads = heads
        scalers = self._layer.scalers
        casting = self._casting_for(scalers, x.device, training, self._default) if scalers else None
        return run_layer(self._layer, x if x.dtype == self._dtype else x.to(self._dtype), casting)
