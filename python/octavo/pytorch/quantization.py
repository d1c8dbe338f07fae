"""The autocasts, and the checks for FP8 support, where Transformer Engine has them."""

from ._autocast import autocast, fp8_autocast, get_default_recipe
from ._autocast import get_default_recipe as get_default_fp8_recipe
from ._devices import (
    check_fp8_block_scaling_support,
    check_fp8_support,
    is_fp8_available,
    is_fp8_block_scaling_available,
    is_mxfp8_available,
    is_nvfp4_available,
)

__all__ = [
    "autocast",
    "check_fp8_block_scaling_support",
    "check_fp8_support",
    "fp8_autocast",
    "get_default_fp8_recipe",
    "get_default_recipe",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
]
