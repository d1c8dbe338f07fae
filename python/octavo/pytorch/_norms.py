"""The norms on their own."""

from collections.abc import Iterable

import torch
from torch import Tensor

from .._arguments import check_count
from ._abi import never_compiled
from ._base import Module, new_parameter, start_norm
from ._devices import Device
from ._layer import Norm
from ._route import Route, autocast_dtype, check_floats


class _Norm(Module):
    _kind: str

    def __init__(
        self,
        normalized_shape: int | Iterable[int] | None = None,
        eps: float = 1e-5,
        sequence_parallel: bool | None = None,
        params_dtype: torch.dtype | None = None,
        zero_centered_gamma: bool = False,
        hidden_size: int | None = None,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        sm_margin: int = 0,
    ) -> None:
        super().__init__()
        shape = hidden_size if normalized_shape is None else normalized_shape
        if shape is None or None not in (normalized_shape, hidden_size) or None not in (dtype, params_dtype):
            raise TypeError("give either normalized_shape or hidden_size, and at most one of dtype and params_dtype")
        self.normalized_shape = tuple(shape) if isinstance(shape, Iterable) else (shape,)
        for size in self.normalized_shape or (0,):
            check_count("normalized_shape", size)
        self.eps, self.zero_centered_gamma, self.sequence_parallel = eps, zero_centered_gamma, bool(sequence_parallel)
        self.weight = new_parameter(*self.normalized_shape, dtype=dtype or params_dtype, device=device)
        has_bias = self._kind == "LayerNorm"
        self.bias = new_parameter(*self.normalized_shape, dtype=self.weight.dtype, device=device) if has_bias else None
        self.reset_parameters(defer_init=self.weight.is_meta)

    def reset_parameters(self, defer_init: bool | None = None) -> None:
        if defer_init:
            return
        self._materialize()
        start_norm(Norm(self._kind, self.eps, self.weight, self.bias, self.zero_centered_gamma), self.sequence_parallel)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"

    @never_compiled
    def forward(self, input: Tensor) -> Tensor:
        if shortcut := self._shortcut_for(input, None):
            return shortcut.run(input, self.training)
        shape = self.normalized_shape
        if check_floats("the input", input, self.weight.device).shape[-len(shape) :] != shape:
            raise ValueError(f"the input has the shape {tuple(input.shape)}, which must end in {shape}")
        bias = None if self.bias is None else self.bias.flatten()
        norm = Norm(self._kind, self.eps, self.weight.flatten(), bias, self.zero_centered_gamma)
        route = Route(autocast_dtype(input) or input.dtype)
        y = route.norm(input.flatten(-len(shape)), norm)
        self._remember(route, input, y, None)  # of no use for several dimensions, whose weight it has flattened
        return y if len(shape) == 1 else y.view(input.shape)


class LayerNorm(_Norm):
    """(x − mean) / deviation × weight + bias. With `zero_centered_gamma`, the factor is 1 + weight."""

    _kind = "LayerNorm"


class RMSNorm(_Norm):
    """x / root mean square × weight. With `zero_centered_gamma`, the factor is 1 + weight."""

    _kind = "RMSNorm"
