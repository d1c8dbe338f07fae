"""Octavo's FP8 layers for PyTorch, under Transformer Engine's names."""

from . import attention, distributed, fp8, quantization
from ._autocast import autocast, fp8_autocast, get_default_recipe
from ._convert import Conversion, convert
from ._devices import (
    check_fp8_support,
    get_device_compute_capability,
    is_bf16_available,
    is_fp8_available,
    is_fp8_block_scaling_available,
    is_mxfp8_available,
    is_nvfp4_available,
)
from ._linear import LayerNormLinear, Linear
from ._mlp import LayerNormMLP
from ._norms import LayerNorm, RMSNorm
from ._transformer import TransformerLayer
from .attention import DotProductAttention, MultiheadAttention, RotaryPositionEmbedding
from .distributed import CudaRNGStatesTracker, checkpoint

__all__ = [
    "Conversion",
    "CudaRNGStatesTracker",
    "DotProductAttention",
    "LayerNorm",
    "LayerNormLinear",
    "LayerNormMLP",
    "Linear",
    "MultiheadAttention",
    "RMSNorm",
    "RotaryPositionEmbedding",
    "TransformerLayer",
    "attention",
    "autocast",
    "check_fp8_support",
    "checkpoint",
    "convert",
    "distributed",
    "fp8",
    "fp8_autocast",
    "get_default_recipe",
    "get_device_compute_capability",
    "is_bf16_available",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
    "quantization",
]
