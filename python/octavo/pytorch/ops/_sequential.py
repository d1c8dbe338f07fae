"""Runs operations in turn, and a norm, a GEMM and a bias, or a whole MLP, as one layer of the kernels."""

import re
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from .._abi import never_compiled
from .._layer import Norm
from .._mlp import activate, mlp_layer
from .._projection import Projection
from .._route import Route, check_cols, dtype_for, has_kernels
from .._shortcut import is_bare
from ._basic import GELU, SwiGLU
from ._weighted import BasicLinear, Bias, LayerNorm, Linear, RMSNorm

# In the letters of _letter_of: a norm, a linear layer, and after an activation a second.
_FUSIBLE = re.compile(r"(?P<norm>n)?(?P<up>Wb?|L)(?:(?P<activation>a)(?P<down>Wb?|L))?")


def _letter_of(op: Any) -> str:
    """W is a linear layer with no bias. A hook, or a collective within the operation, keeps it apart."""
    if is_bare(op, Linear, BasicLinear) and op.tp_size == 1:
        return "W" if op.bias is None else "L"
    if is_bare(op, LayerNorm, RMSNorm) and len(op.normalized_shape) == 1:
        return "n"
    return "b" if is_bare(op, Bias) else "a" if is_bare(op, GELU, SwiGLU) else "-"


def _projection_of(linear: Linear, *biases: Bias) -> Projection:
    projection = linear._projection(None)
    projection.biases = [one.bias for one in biases] or projection.biases
    return projection


def _run_fused(ops: Sequence[Any], found: re.Match[str], x: Tensor) -> Tensor:
    norms, ups, activations, downs = (ops[slice(*found.span(part))] for part in ("norm", "up", "activation", "down"))
    for op in (*norms, *ups, *downs):
        op.start()
    norm = next((Norm(op._kind, op.eps, op.weight, op.bias, op.zero_centered_gamma) for op in norms), None)
    first, up = ups[0], _projection_of(*ups)
    dtype = dtype_for(x, up.weights[0])
    check_cols("the input", x, up.inputs)
    if not downs:
        return Route.of(x, dtype, (up.scaler,), first.training, first._default).linear(x, up, norm).to(dtype)
    down, activation = _projection_of(*downs), activations[0].activation
    route = Route.of(x, dtype, (up.scaler, down.scaler), first.training, first._default)
    if has_kernels(x, route.dtype) and (layer := mlp_layer(norm, up, activation, down)):
        return route.run(x, layer).to(dtype)
    return route.linear(activate(activation, route.linear(x, up, norm)), down).to(dtype)


class Sequential(nn.Sequential):
    """It takes the operations' extra inputs in their order, and gives any extra outputs after its own."""

    @never_compiled
    def forward(self, input: Tensor, *extra_inputs: Tensor) -> Any:
        ops, inputs, outputs = list(self), list(extra_inputs), list[Tensor]()
        counts = [getattr(op, "num_extra_inputs", 0) for op in ops]
        if sum(counts) != len(inputs):
            raise ValueError(f"the operations take {sum(counts)} extra inputs, and {len(inputs)} are given")
        letters, x, at = "".join(map(_letter_of, ops)), input, 0
        while at < len(ops):
            if (found := _FUSIBLE.match(letters, at)) and found.end() > at + 1:
                x, at = _run_fused(ops, found, x), found.end()
                continue
            x, inputs = ops[at](x, *inputs[: counts[at]]), inputs[counts[at] :]
            if getattr(ops[at], "num_extra_outputs", 0):
                x, outputs = x[0], [*outputs, *x[1:]]
            at += 1
        return (x, *outputs) if outputs else x
