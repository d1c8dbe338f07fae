"""The layers, where Transformer Engine has them."""

from .._grouped import Fp8Padding, Fp8Unpadding, GroupedLinear
from .._linear import LayerNormLinear, Linear
from .._mlp import LayerNormMLP
from .._norms import LayerNorm, RMSNorm
from . import base
from .base import destroy_ub, initialize_ub

__all__ = [
    "Fp8Padding",
    "Fp8Unpadding",
    "GroupedLinear",
    "LayerNorm",
    "LayerNormLinear",
    "LayerNormMLP",
    "Linear",
    "RMSNorm",
    "base",
    "destroy_ub",
    "initialize_ub",
]
