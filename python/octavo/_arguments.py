"""Checks of the layers' and recipes' arguments."""

import numbers
from collections.abc import Collection
from typing import Any, NoReturn

_NO_OVERLAP = "collectives do not overlap GEMMs here"
_ONE_BLOCK_SHAPE = "blocks are 1 × 128 for activations and gradients, and 128 × 128 for weights"
_NO_CONTEXT_SPLIT = "there is no context parallelism"
_SCORE_MODS = ("score_mod", "score_mod_bprop", "score_mod_tensors", "score_mod_bprop_tensors")
_UB = ("ub_tp_comm_overlap", "ub_overlap_ag", "ub_overlap_rs", "ub_overlap_rs_dgrad", "ub_bulk_dgrad", "ub_bulk_wgrad")

# Transformer Engine's arguments that can only have their default, with the reason. docs/pytorch.md lists them.
FIXED: dict[str, tuple[object, str]] = {
    **dict.fromkeys(_UB, (False, _NO_OVERLAP)),
    **dict.fromkeys(("cp_group", "cp_global_ranks", "cp_stream"), (None, _NO_CONTEXT_SPLIT)),
    "cp_size": (1, _NO_CONTEXT_SPLIT),
    "symmetric_ar_type": (None, "sums go through torch.distributed.all_reduce"),
    "delay_wgrad_compute": (False, "the backward pass computes the weights' gradients at once"),
    "distribute_saved_activations": (False, "sequence_parallel=True divides them instead"),
    **dict.fromkeys(("fp8_output", "fp8_grad"), (False, "FP8 tensors never leave a layer")),
    **dict.fromkeys(("fp8_dpa", "fp8_mha"), (False, "attention does not run in FP8")),
    "custom_cache_manager": (None, "InferenceParams has one kind of cache"),
    "softmax_type": ("vanilla", "there are no attention sinks"),
    "return_max_logit": (False, "the kernels do not keep it"),
    "softcap": (0.0, "the kernels do not cap the scores"),
    **dict.fromkeys(_SCORE_MODS, (None, "the kernels run no function on the scores; use core_attention_bias")),
    **dict.fromkeys(("qkv_layer", "kv_layer"), (None, "pass the queries, keys and values apart")),
    "thd_attention_policies": (None, "all sequences of a call have one mask type and window"),
    "backward_override": (None, "the backward pass has the forward pass's precision"),
    "activation_params": (None, "no activation here has any"),
    "userbuffers_options": (None, _NO_OVERLAP),
    "amsgrad": (False, "use torch.optim.AdamW for that"),
    "wd_after_momentum": (False, "weight decay joins the gradient"),
    "fsdp_shard_model_weights": (None, "Megatron's FSDP cannot shard FP8 weights here; use its distributed optimizer"),
    **dict.fromkeys(("cache_quantized_params", "fp8_weight_caching"), (False, "each replay casts the weights")),
    "_order": (None, "the graphs replay in the order of their modules, and not in a pipeline's"),
    "scaling_factor_compute_algo": (None, "scales are set on the device; use margin"),
    "use_power_2_scales": (False, "a tensor's scale is not rounded"),
    "use_f32_scales": (False, "a block's scale is a power of two"),
    "x_block_scaling_dim": (1, _ONE_BLOCK_SHAPE),
    "w_block_scaling_dim": (2, _ONE_BLOCK_SHAPE),
    "grad_block_scaling_dim": (1, _ONE_BLOCK_SHAPE),
}

_THREE_RECIPES = "use DelayedScaling, Float8CurrentScaling or Float8BlockScaling"
# Transformer Engine's names that exist only to be imported, with the reason. docs/pytorch.md lists them.
ABSENT = {
    **dict.fromkeys(("MXFP8BlockScaling", "NVFP4BlockScaling", "CustomRecipe"), _THREE_RECIPES),
    **dict.fromkeys(
        ("MXFP8Quantizer", "MXFP8Tensor"), "FP8 weights have a scale for the tensor or for 128 × 128 blocks"
    ),
    **dict.fromkeys(("initialize_ub", "destroy_ub"), _NO_OVERLAP),
}


def absent(name: str) -> Any:
    """A class, so that isinstance and subclassing work. Calling it raises."""

    def refuse_call(*_: object, **__: object) -> NoReturn:
        raise NotImplementedError(f"Octavo has no {name}: {ABSENT[name]}")

    return type(name, (), {"__new__": refuse_call, "__doc__": f"Calling it raises: {ABSENT[name]}."})


def refuse(**given: object) -> None:
    for name, value in given.items():
        default, reason = FIXED[name]
        if value is not default and (default is None or value != default):
            raise NotImplementedError(f"Octavo supports only {name}={default!r}: {reason}")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(value == choice for choice in choices):
        raise ValueError(f"{name} is {value!r}; use {' or '.join(map(repr, choices))}")


def check_count(name: str, value: object, *, least: int = 1, most: int = 2**31 - 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} is {value!r}, and must be a whole number")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} is {value}, and must be from {least} to {most:,}")


def check_share(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} is {value}, and must be from 0 to 1")


def divided(name: str, count: int, by_name: str, by: int) -> int:
    check_count(name, count)
    check_count(by_name, by)
    if count % by:
        raise ValueError(f"{name} is {count}, which {by_name} ({by}) does not divide")
    return count // by
