"""The autocasts, their state, and the checks for FP8 support, where Transformer Engine has them."""

from typing import Any

from ..common.recipe import Recipe
from . import _updates
from ._abi import is_capturing
from ._autocast import Settings, autocast, current_settings, depth, fp8_autocast, get_default_recipe
from ._autocast import get_default_recipe as get_default_fp8_recipe
from ._devices import (
    check_fp8_block_scaling_support,
    check_fp8_support,
    check_mxfp8_support,
    check_nvfp4_support,
    home,
    is_fp8_available,
    is_fp8_block_scaling_available,
    is_mxfp8_available,
    is_nvfp4_available,
)
from ._model_init import fp8_model_init, quantized_model_init, storage

__all__ = [
    "FP8GlobalStateManager",
    "autocast",
    "check_fp8_block_scaling_support",
    "check_fp8_support",
    "check_mxfp8_support",
    "check_nvfp4_support",
    "fp8_autocast",
    "fp8_model_init",
    "get_default_fp8_recipe",
    "get_default_recipe",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
    "quantized_model_init",
]


def _settings() -> Settings:
    return current_settings() or Settings()


class _Depth:
    def __get__(self, *_: object) -> int:
        return depth()


class FP8GlobalStateManager:
    """Tells what the innermost autocast and quantized_model_init of this thread have set."""

    AUTOCAST_DEPTH = _Depth()
    is_fp8_available = staticmethod(check_fp8_support)
    is_fp8_block_scaling_available = staticmethod(check_fp8_block_scaling_support)
    is_mxfp8_available = staticmethod(check_mxfp8_support)
    is_nvfp4_available = staticmethod(check_nvfp4_support)

    @staticmethod
    def is_fp8_enabled() -> bool:
        return _settings().recipe is not None

    @staticmethod
    def is_fp8_calibration() -> bool:
        return _settings().calibration is not None

    @staticmethod
    def get_fp8_recipe() -> Recipe:
        """The default one, outside an autocast."""
        return _settings().recipe or _settings().calibration or get_default_recipe()

    @staticmethod
    def get_fp8_group() -> Any:
        return _settings().group

    @staticmethod
    def with_fp8_parameters() -> bool:
        return storage.get() is not None

    @staticmethod
    def with_high_precision_init_val() -> bool:
        return (current := storage.get()) is not None and current.keeps_initial

    @staticmethod
    def fp8_graph_capturing() -> bool:
        return is_capturing(home(None))

    @staticmethod
    def reduce_and_update_fp8_tensors(forward: bool = True) -> None:
        """Moves any amaxes that still wait into their histories. An autocast and a backward pass end with this."""
        _updates.run(forward_only=forward)

    @staticmethod
    def reset() -> None:
        """Forgets the updates that wait, as after an exception. Each layer keeps its own scales."""
        _updates.forget_all()
