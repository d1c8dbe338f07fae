"""Checks a layer's input, and sends its norms and GEMMs to the kernels or, where they cannot run, to PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._structs import Kind
from . import _updates
from ._abi import DTYPES
from ._autocast import Settings, calibration
from ._casting import Casting, casting_for, record_amaxes
from ._devices import announce
from ._kernels import refuse_second_order, run_layer
from ._layer import Layer, Norm
from ._projection import Projection, add_to_main_grad
from ._scaler import Scaler

_FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def check_tensor(name: str, x: object, device: torch.device | None = None) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} is a {type(x).__name__}, and must be a tensor")
    if type(x).__name__ == "DTensor" or x.layout != torch.strided or x.is_nested:
        raise TypeError(f"{name} must be an ordinary dense tensor; call a sharded layer through its FSDP module")
    if device is not None and x.device != device:
        raise ValueError(f"{name} is on {x.device}, and must be on {device}")
    return x


def check_floats(name: str, x: object, device: torch.device | None = None) -> Tensor:
    x = check_tensor(name, x, device)
    if x.dtype not in _FLOATS:
        raise TypeError(f"{name} is {x.dtype}, and must be float32, bfloat16 or float16")
    return x


def check_cols(name: str, x: Tensor, cols: int) -> None:
    if x.shape[-1:] != (cols,):
        raise ValueError(f"{name} has the shape {tuple(x.shape)}, and its last dimension must be {cols}")


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if kind != "meta" and torch.is_autocast_enabled(kind) else None


def dtype_for(x: object, weight: Tensor, name: str = "the input") -> torch.dtype:
    """Of a layer's output."""
    x = check_floats(name, x, check_floats("the weight", weight).device)
    dtype = autocast_dtype(x)
    if dtype is None and x.dtype != weight.dtype:
        raise TypeError(f"{name} is {x.dtype} and the weight {weight.dtype}; convert one, or use torch.autocast")
    return dtype or x.dtype


def has_kernels(x: Tensor, dtype: torch.dtype) -> bool:
    return not announce(x.device).kernels and dtype in DTYPES and x.numel() > 0


def check_operands(x: Tensor, layer: Layer) -> None:
    """Users may replace a parameter, and the kernels trust the shapes that they are given."""
    vectors: list[tuple[str, Tensor | None, int]] = []
    for norm, cols in zip(layer.norms, layer.norm_sizes(x.shape[-1]), strict=True):
        vectors += [("the norm's weight", norm.gain, cols), ("the norm's bias", norm.bias, cols)]
    for projection in layer.projections:
        if projection.biases:
            sizes = [weight.shape[projection.is_transposed] for weight in projection.weights]
            vectors += [("the bias", bias, size) for bias, size in zip(projection.biases, sizes, strict=True)]
        for weight in projection.weights:
            check_floats("the weight", weight, x.device)
    for name, vector, size in vectors:
        if vector is not None and check_floats(name, vector, x.device).shape != (size,):
            raise ValueError(f"{name} has the shape {tuple(vector.shape)}, and must have ({size},)")


class _IntoMainGrad(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor) -> Tensor:
        context.weight = weight
        return weight.view_as(weight)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> Tensor | None:
        refuse_second_order()
        return add_to_main_grad(context.weight, grad)


@dataclass
class Route:
    """How one call of a layer runs."""

    dtype: torch.dtype  # that it computes in
    casting: Casting | None = None
    layer: Layer | None = None  # the last that it ran

    @staticmethod
    def of(x: Tensor, dtype: torch.dtype, scalers: Sequence[Scaler], training: bool, default: Settings) -> "Route":
        casting = casting_for(scalers, x.device, training, default)
        if casting is None:
            return Route(dtype)
        if x.numel() == 0:
            casting.skip()
        return Route(dtype if dtype in DTYPES else torch.bfloat16, casting)

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        x, layer = x.to(self.dtype), Layer(Kind.NORM, x.shape[-1], [norm])
        check_operands(x, layer)
        if has_kernels(x, self.dtype):
            self.layer = layer
            return run_layer(layer, x)
        gain = norm.gain.float() + float(norm.is_zero_centered)
        if norm.kind == "RMSNorm":
            return F.rms_norm(x.float(), gain.shape, gain, norm.epsilon).to(self.dtype)
        bias = None if norm.bias is None else norm.bias.float()
        return F.layer_norm(x.float(), gain.shape, gain, bias, norm.epsilon).to(self.dtype)

    def linear(self, x: Tensor, projection: Projection, norm: Norm | None = None) -> Tensor:
        check_cols("the input", x, projection.inputs)
        if settings := calibration():
            x, norm = x if norm is None else self.norm(x, norm), None
            record_amaxes(projection.scaler, settings, x if x.numel() else None, projection.joined(projection.weights))
        layer = Layer(Kind.LINEAR, projection.outputs, [norm] if norm else [], [projection])
        if has_kernels(x, self.dtype):
            return self.run(x, layer)
        check_operands(x, layer)
        x = x.to(self.dtype) if norm is None else self.norm(x, norm)
        weights = [_IntoMainGrad.apply(one) if projection.has_main_grad else one for one in projection.weights]
        bias = projection.joined(projection.biases).to(self.dtype) if projection.biases else None
        y = F.linear(x, projection.joined(weights).to(self.dtype), bias)
        if self.casting is not None and y.requires_grad:
            y.register_hook(lambda _: _updates.after_backward())  # see Casting.skip
        return y

    def run(self, x: Tensor, layer: Layer) -> Tensor:
        check_operands(x, layer)
        self.layer = layer
        return run_layer(layer, x.to(self.dtype), self.casting)
