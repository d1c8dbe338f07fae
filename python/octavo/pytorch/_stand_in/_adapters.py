"""Mends what frameworks get wrong with Transformer Engine itself. Each function takes a module of the framework."""

import functools
from collections.abc import Mapping
from typing import Any

from torch import nn

from .._base import STATE_KEY
from .._convert import fuse_layers, is_converted
from .._linear import Linear


def let_accelerate_keep_parameters(module: Any) -> None:
    """Its conversion makes new ones, which unfreezes those that were frozen and unties a tied head."""
    own = module.convert_model

    @functools.wraps(own)
    def convert(model: nn.Module, *args: Any, **kwargs: Any) -> None:
        parameters = dict(model.named_parameters(remove_duplicate=False))
        own(model, *args, **kwargs)
        for name, parameter in parameters.items():
            path, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(path), attribute, parameter)
        fuse_layers(model)

    module.convert_model = convert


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
        if (
            isinstance(base, Linear)
            and list(base.weight_names) == ["weight"]
            and not base.return_bias
            and base.tp_size == 1
        ):
            if not base.use_bias:
                vars(base)["bias"] = None  # PEFT would take the empty tensor for a bias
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
