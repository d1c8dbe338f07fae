"""Swaps the linear layers of any model for Octavo's."""

import fnmatch
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..common.recipe import DelayedScaling, Recipe, checked
from ._abi import never_compiled
from ._autocast import Settings
from ._base import STATE_KEY, Fp8Module
from ._decoder_layers import fuse
from ._devices import notice
from ._linear import Linear
from ._scaler import Scaler
from ._stand_in import mark_as_stand_in


@dataclass(frozen=True)
class Conversion:
    converted: tuple[str, ...]  # names, as named_modules gives them
    skipped: dict[str, str]  # the reason for each name

    def __str__(self) -> str:
        lines = [f"converted {len(self.converted)} linear layers, and skipped {len(self.skipped)}"]
        return "\n".join(lines + [f"  {name or 'the model'}: {reason}" for name, reason in self.skipped.items()])


class _Converted(Linear):
    """It stays an instance of its first class too, so that PEFT and a model's own code still know it."""

    @never_compiled
    def forward(self, input: Tensor, is_first_microbatch: bool | None = None) -> Tensor:  # type: ignore[override]
        return self._project(input, is_first_microbatch)[0]

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # torch.distributed.checkpoint loads only the keys that a fresh model has.
        if self._scalers[0].formats is None and not isinstance(self._default.recipe, DelayedScaling):
            del destination[prefix + STATE_KEY]


class ConvertedLinear(_Converted, nn.Linear):
    reset_parameters = nn.Linear.reset_parameters  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        nn.Linear.__init__(self, *args, **kwargs)
        _swap(self, ConvertedLinear, Settings())


@functools.cache
def _converted_conv1d() -> type[_Converted]:
    """GPT-2's linear layer, whose weight is transposed."""
    from transformers.pytorch_utils import Conv1D

    return type("ConvertedConv1D", (_Converted, Conv1D), {"_is_transposed": True, "__module__": __name__})


def __getattr__(name: str) -> type:
    """Lets pickle find that class."""
    if name != "ConvertedConv1D":
        raise AttributeError(name)
    return _converted_conv1d()


def _is_conv1d(kind: type) -> bool:
    return (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")


def _swap(layer: Any, kind: type[_Converted], default: Settings) -> None:
    """The object stays, and with it its parameters, its hooks and every reference to it."""
    layer.__class__ = kind
    layer._scalers, layer._default, layer.use_bias = (Scaler(),), default, layer.bias is not None
    if kind._is_transposed:
        layer.in_features, layer.out_features = _shape_of(layer.weight)
    mark_as_stand_in(layer)


def fuse_layers(model: nn.Module) -> None:
    fuse(model.modules(), ConvertedLinear, Linear)


def is_converted(layer: nn.Module) -> bool:
    return isinstance(layer, _Converted)


def _shape_of(weight: Tensor) -> torch.Size:
    """DeepSpeed's ZeRO 3 leaves a parameter empty between its module's calls."""
    return torch.Size(getattr(weight, "ds_shape", weight.shape))


def _obstacle(layer: Any) -> str | None:
    if type(layer) is not nn.Linear and not _is_conv1d(type(layer)):
        return f"it is a {type(layer).__name__}, which may compute something else or never be called"
    if "forward" in layer.__dict__:
        return "another library has replaced its forward method"
    if layer.weight.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        return f"its weight is {layer.weight.dtype}"
    if type(layer.weight).__name__ not in ("Parameter", "Tensor"):
        return f"its weight is a {type(layer.weight).__name__}; convert a model before sharding or quantizing it"
    return None if _shape_of(layer.weight).numel() else "it has no weights"


def _is_pretrained(module: nn.Module) -> bool:
    """Whether it is a model of transformers. A wrapper, such as PEFT's, has the method only by delegation."""
    return hasattr(type(module), "get_output_embeddings")


def _heads_of(model: Any) -> set[nn.Module]:
    """Of a transformers model: its output embeddings, and whatever its task adds to the base model."""
    heads = [model.get_output_embeddings()]
    if (base := getattr(model, "base_model", model)) is not model:
        heads += [one for one in model.children() if one is not base and not any(map(_is_pretrained, one.modules()))]
    return {module for head in heads if isinstance(head, nn.Module) for module in head.modules()}


def _matrices_of(module: nn.Module) -> list[str]:
    """The names of its own weights that may be multiplied. An embedding's is only looked up."""
    if isinstance(module, nn.Embedding | nn.EmbeddingBag | parametrize.ParametrizationList):
        return []
    weights = list(module.named_parameters(recurse=False))
    if parametrize.is_parametrized(module):
        weights += module.get_submodule("parametrizations").named_parameters()
    return [
        name for name, one in weights if not nn.parameter.is_lazy(one) and sum(size > 1 for size in _shape_of(one)) > 1
    ]


def convert(
    model: nn.Module, *, recipe: Recipe | None = None, skip: Iterable[str] = (), head: bool = False
) -> Conversion:
    """Makes the model's linear layers Octavo's, in place. They run in FP8 within an autocast.

    With `recipe` they do outside one too. `skip` has names of modules to leave, or patterns with `*`. The output and
    task heads of a transformers model are left unless `head` is set, because they lose most in FP8.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model is a {type(model).__name__}, and must be a torch.nn.Module")
    default = Settings(None if recipe is None else checked(recipe))
    patterns = [skip] if isinstance(skip, str) else list(skip)
    modules = dict(model.named_modules())
    heads = set() if head else {one for owner in filter(_is_pretrained, modules.values()) for one in _heads_of(owner)}
    skips = {
        pattern: [name for name in modules if fnmatch.fnmatchcase(f".{name}.", f"*.{pattern}.*")]
        for pattern in patterns
    }
    if unused := [pattern for pattern, names in skips.items() if not names]:
        raise ValueError(f"skip has {unused[0]!r}, and no module of the model has such a name")

    named = set().union(*skips.values())
    converted, skipped = [], {}
    for name, layer in modules.items():
        is_linear = isinstance(layer, Fp8Module | nn.Linear) or any(map(_is_conv1d, type(layer).__mro__))
        if not is_linear:
            if matrices := ", ".join(_matrices_of(layer)):
                skipped[name] = f"it is a {type(layer).__name__}, and no linear layer holds its {matrices}"
        elif name in named:
            skipped[name] = "skip names it"
        elif layer in heads:
            skipped[name] = "it is in the model's head; head=True converts it"
        elif isinstance(layer, Fp8Module):
            if recipe is not None:
                layer._default = default
        elif reason := _obstacle(layer):
            skipped[name] = reason
        else:
            _swap(layer, ConvertedLinear if isinstance(layer, nn.Linear) else _converted_conv1d(), default)
            converted.append(name)
    fuse_layers(model)
    report = Conversion(tuple(converted), skipped)
    if skipped:
        notice(str(report))
    return report
