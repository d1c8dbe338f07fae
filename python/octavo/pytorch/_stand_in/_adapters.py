"""Mends two things that frameworks cannot do with Transformer Engine itself. Each takes a module of the framework."""

import functools
from collections.abc import Mapping
from typing import Any

from torch import nn

from .._base import STATE_KEY
from .._convert import is_converted
from .._linear import Linear


def let_peft_merge(module: Any) -> None:
    """Its LoRA layer for Transformer Engine cannot merge, and its usual one suits Octavo's Linear."""
    own = getattr(module, "dispatch_transformer_engine", None)
    if own is None:  # a PEFT from before it had such a layer
        return

    def dispatch(target: nn.Module, *args: Any, **kwargs: Any) -> Any:
        """None leaves the layer to PEFT's next dispatcher."""
        from peft.tuners import lora, tuners_utils

        base = target.get_base_layer() if isinstance(target, tuners_utils.BaseTunerLayer) else target
        if is_converted(base):
            return None
        if isinstance(base, Linear) and len(base.weight_names) == 1 and not base.return_bias and base.tp_size == 1:
            return lora.Linear(target, *args, **kwargs)
        return own(target, *args, **kwargs)

    module.dispatch_transformer_engine = dispatch


def let_lightning_resume(module: Any) -> None:
    """Its Trainer loads a checkpoint before it converts the layers, and so would reject their scales."""
    own = module.Strategy.load_model_state_dict

    @functools.wraps(own)
    def load(strategy: Any, checkpoint: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        plugin, has_scales = strategy.precision_plugin, any(key.endswith(STATE_KEY) for key in checkpoint["state_dict"])
        if has_scales and plugin.precision.startswith("transformer-engine"):
            plugin.convert_module(strategy.lightning_module)
        return own(strategy, checkpoint, *args, **kwargs)

    module.Strategy.load_model_state_dict = load
