"""One norm's part in a call of a C++ layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._structs import NORMS, NormViews
from . import _abi
from ._layer import Norm


class NormPlan:
    """Like a LinearPlan, it keeps no tensor of a call."""

    def __init__(self, norm: Norm, first: int, dtype: torch.dtype, views: NormViews) -> None:
        """Its gain and bias are the operands from `first` on. Fills what stays the same in `views`."""
        self.vectors, self._is_zero_centered = slice(first, first + 2), norm.is_zero_centered
        # The fast kernels want x's type. BF16 would lose a small gain that is added to one.
        self._dtype = torch.float32 if norm.is_zero_centered else dtype
        views.kind, views.epsilon, views.dtype = NORMS[norm.kind], norm.epsilon, _abi.DTYPES[self._dtype]

    def forward(self, views: NormViews, operands: Sequence[Any]) -> tuple[Tensor, Tensor | None]:
        """Gives the gain and the bias as both passes read them."""
        gain, bias = operands[self.vectors]
        gain = _abi.ready(gain.float() + 1 if self._is_zero_centered else gain, self._dtype)
        views.gain = gain.data_ptr()
        if bias is not None:
            bias = _abi.ready(bias, self._dtype)
            views.bias = bias.data_ptr()
        return gain, bias

    def backward(self, views: NormViews, kept: Sequence[Any]) -> None:
        """`kept` is in the operands' order."""
        gain, bias = kept[self.vectors]
        views.gain, views.bias = gain.data_ptr(), _abi.address(bias)
