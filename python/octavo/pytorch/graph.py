"""Captures the forward and backward passes of modules as CUDA graphs."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from .._arguments import check_count, refuse
from ..common.recipe import Recipe
from ._autocast import autocast, current_settings
from ._base import Module
from ._scaler import Scaler

__all__ = ["make_graphed_callables"]


def _facts_of(leaf: object) -> object:
    return (tuple(leaf.shape), leaf.dtype, leaf.device) if isinstance(leaf, Tensor) else leaf


class _Call(nn.Module):
    """A callable within its autocast, as PyTorch captures one: a module of positional tensors."""

    def __init__(self, target: Callable[..., Any], sample: object, context: autocast) -> None:
        super().__init__()
        self.target, self._context = target, context
        self._function = target.forward if isinstance(target, nn.Module) else target
        leaves, self._structure = tree_flatten(sample)
        self.samples = tuple(leaf for leaf in leaves if isinstance(leaf, Tensor))
        self._leaves, self._facts = leaves, list(map(_facts_of, leaves))
        self.scalers = [scaler for one in self.modules() if isinstance(one, Module) for scaler in one._scalers]
        if not self.samples:
            raise ValueError("each callable needs a tensor among its sample arguments")

    def tensors_in(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        leaves, structure = tree_flatten(_arguments(args, kwargs))
        if structure != self._structure or list(map(_facts_of, leaves)) != self._facts:
            raise ValueError(f"a graph takes only arguments like its samples, which were {self._facts}")
        return [leaf for leaf in leaves if isinstance(leaf, Tensor)]

    def run(self, *tensors: Tensor) -> Any:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        args, kwargs = tree_unflatten(leaves, self._structure)
        with self._context:
            return self._function(*args, **kwargs)

    forward = run

    def warm_up(self) -> None:
        """Calibrates any delayed scales, so that a capture has the kernels of the steps after the first."""
        outputs = [one for one in tree_leaves(self.run(*self.samples)) if isinstance(one, Tensor) and one.requires_grad]
        inputs = [one for one in (*self.samples, *self.parameters()) if one.requires_grad]
        if outputs and inputs:
            torch.autograd.grad(outputs, inputs, [torch.ones_like(one) for one in outputs], allow_unused=True)


def _arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    return tuple(args), dict(sorted(kwargs.items()))


@contextlib.contextmanager
def _leaving_no_trace(calls: Iterable[_Call]) -> Iterator[None]:
    """The samples must not reach the scales, the buffers, the main gradients or the random numbers."""
    whole = nn.ModuleList(calls)
    scalers: dict[Scaler, Tensor] = {scaler: scaler.stored() for call in calls for scaler in call.scalers}
    main_grads = [vars(one)["main_grad"] for one in whole.parameters() if "main_grad" in vars(one)]
    tensors = [(tensor, tensor.to("cpu", copy=True)) for tensor in (*whole.buffers(), *main_grads)]
    with torch.random.fork_rng({one.device for call in calls for one in call.samples if one.is_cuda}):
        yield
    for scaler, stored in scalers.items():
        scaler.rewind(stored)
    for tensor, values in tensors:
        tensor.detach().copy_(values)


def _replaying(call: _Call, calibrated: list[frozenset[range]]) -> Callable[..., Any]:
    """A graph has the kernels for scales that are calibrated, so the passes before that run eagerly."""
    target, was_training = call.target, getattr(call.target, "training", None)

    @functools.wraps(call._function)
    def replay(*args: Any, **kwargs: Any) -> Any:
        if getattr(target, "training", None) != was_training:
            return call._function(*args, **kwargs)
        is_ready = all(scaler.calibrated >= needed for scaler, needed in zip(call.scalers, calibrated, strict=True))
        return (call.forward if is_ready else call.run)(*call.tensors_in(args, kwargs))

    if not isinstance(target, nn.Module):
        return replay
    target.forward = replay
    return target


def _either(name: str, value: Any, older_name: str, older: Any) -> Any:
    if value is not None and older is not None:
        raise ValueError(f"{older_name} is the older name of {name}; give only one")
    return older if value is None else value


def make_graphed_callables(
    modules: Callable[..., Any] | Sequence[Callable[..., Any]],
    sample_args: Sequence[Any],
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    sample_kwargs: Any = None,
    fp8_enabled: bool | Sequence[bool] | None = None,
    fp8_calibrating: bool | None = None,
    fp8_recipe: Recipe | None = None,
    fp8_group: Any = None,
    fp8_weight_caching: bool | None = None,
    enabled: bool | Sequence[bool] | None = None,
    calibrating: bool | None = None,
    recipe: Recipe | None = None,
    amax_reduction_group: Any = None,
    cache_quantized_params: bool | None = None,
    _order: None = None,
    pool: Any = None,
) -> Any:
    """As PyTorch's function, with each callable in an autocast. A module is changed in place. The CPU runs eagerly."""
    refuse(cache_quantized_params=cache_quantized_params or False, fp8_weight_caching=fp8_weight_caching or False)
    refuse(_order=_order)
    check_count("num_warmup_iters", num_warmup_iters)
    if (outer := current_settings()) is not None and outer.records:
        raise RuntimeError("call make_graphed_callables outside any autocast, and give it enabled=True and the recipe")
    switches = _either("enabled", enabled, "fp8_enabled", fp8_enabled) or False
    options = (
        _either("calibrating", calibrating, "fp8_calibrating", fp8_calibrating) or False,
        _either("recipe", recipe, "fp8_recipe", fp8_recipe),
        _either("amax_reduction_group", amax_reduction_group, "fp8_group", fp8_group),
    )
    if isinstance(modules, tuple | list):
        targets, samples, keywords = modules, sample_args, sample_kwargs or [{}] * len(modules)
    else:
        targets, samples, keywords = [modules], [sample_args], [sample_kwargs or {}]
    switches = switches if isinstance(switches, Sequence) else [switches] * len(targets)
    if not len(targets) == len(samples) == len(keywords) == len(switches):
        raise ValueError("sample_args, sample_kwargs and a tuple for enabled must have an entry for each callable")
    calls = [
        _Call(target, _arguments(args, kwargs), autocast(is_on, *options))
        for target, args, kwargs, is_on in zip(targets, samples, keywords, switches, strict=True)
    ]

    with _leaving_no_trace(calls):
        for call in calls:
            call.warm_up()
        calibrated = [[scaler.calibrated for scaler in call.scalers] for call in calls]
        if all(sample.is_cuda for call in calls for sample in call.samples):
            tensors = tuple(call.samples for call in calls)
            torch.cuda.make_graphed_callables(tuple(calls), tensors, num_warmup_iters, allow_unused_input, pool)
    graphed = tuple(map(_replaying, calls, calibrated))
    return graphed if isinstance(modules, tuple | list) else graphed[0]
