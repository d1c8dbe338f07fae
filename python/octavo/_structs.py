"""The structs, enums and functions of src/python. tests/python/project/test_structs.py has the compiler check them."""

import ctypes
import enum
from ctypes import c_bool, c_float, c_int32, c_int64, c_uint8, c_void_p
from typing import Any

F32, BF16, E4M3, E5M2 = 0, 1, 3, 4
PADDING = 16
ANY_ADDRESS = 1 << 20  # for memory that a call will not touch

Kind = enum.IntEnum("Kind", "NORM LINEAR MLP ATTENTION CORE_ATTENTION TRANSFORMER ROPE", start=0)
Casts = enum.IntEnum("Casts", "NONE TENSORS BLOCKS", start=0)
Scaling = enum.IntEnum("Scaling", "RECORD FROZEN CALIBRATE CURRENT", start=0)
Ability = enum.IntEnum("Ability", "KERNELS FP8 BLOCKS", start=0)
NORMS = {"RMSNorm": 0, "LayerNorm": 1}
ACTIVATIONS = {"swiglu": 0, "gelu": 1}
AMAX_RULES = {"max": 0, "most_recent": 1}


OnChunk = ctypes.CFUNCTYPE(c_int32, ctypes.c_char_p)
OnLog = ctypes.CFUNCTYPE(None, c_int32, ctypes.c_char_p)


def padded(cols: int) -> int:
    return -(-cols // PADDING) * PADDING


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Caller(ctypes.Structure):
    _fields_ = _fields((c_int32, "gave_up"), (OnChunk, "on_chunk"), (OnLog, "on_log"))


class Place(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "gpu"), (c_void_p, "stream scratch"), (c_int64, "scratch_bytes"), (c_bool, "deterministic")
    )


class UpdateScales(ctypes.Structure):
    _fields_ = _fields(
        (c_void_p, "scales history"),
        (c_uint8, "dtype"),
        (c_int64, "rows cols stride"),
        (c_int32, "margin"),
        (c_uint8, "rule"),
    )


class WeightCall(ctypes.Structure):
    _fields_ = _fields(
        (c_void_p, "weight"),
        (c_int64, "outputs inputs"),
        (c_void_p, "scale rowwise transposed"),
        (c_int64, "layout_bytes"),
        (c_int32, "margin"),
        (c_uint8, "dtype casts scaling"),
    )


class AdapterViews(ctypes.Structure):
    _fields_ = _fields((c_int64, "first outputs"), (c_void_p, "a b a_grad b_grad"))


class LinearViews(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "inputs outputs"),
        (c_void_p, "weight"),
        (c_void_p, "weight_scale rowwise transposed bias input_scale grad_scale weight_grad"),
        (c_int64, "bias_grad"),
        (c_uint8, "weight_dtype weight_grad_dtype"),
        (c_bool, "adds_weight_grad saves_transposed"),
        (c_uint8, "adapter_dtype"),
        (c_int64, "adapter_rank"),
        (c_float, "adapter_factor"),
        (AdapterViews * 3, "adapters"),
    )


class NormViews(ctypes.Structure):
    _fields_ = _fields(
        (c_void_p, "gain bias"), (c_int64, "gain_grad bias_grad"), (c_float, "epsilon"), (c_uint8, "kind dtype")
    )


class AttentionViews(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "queries keys size count longest"),
        (c_void_p, "starts"),
        (c_int64, "window"),
        (c_void_p, "rotary_table"),
        (c_int64, "rotary_positions"),
        (c_void_p, "positions"),
        (c_bool, "has_head_norms"),
    )


class LayerCall(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "rows x_cols y_cols"),
        (c_void_p, "x y y_grad x_grad vector_grads"),
        (c_int64, "vector_grads_size"),
        (c_void_p, "saved"),
        (c_int64, "saved_bytes"),
        (NormViews * 4, "norms"),
        (LinearViews * 4, "linears"),
        (AttentionViews, "attention"),
        (c_int32, "margin"),
        (c_uint8, "kind dtype activation casts scaling grad_format vector_grads_dtype"),
        (c_bool, "fast_forward fast_input_grad fast_weight_grad for_backward adds_x saves_scales"),
    )


class LossCall(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "rows cols"), (c_void_p, "logits targets log_sums losses logits_grad"), (c_uint8, "dtype")
    )


class GroupedCall(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "rows experts inputs outputs"),
        (c_void_p, "row_experts x y y_grad x_grad weight weight_grad cast_weight"),
        (c_int64, "cast_bytes"),
        (c_void_p, "saved"),
        (c_int64, "saved_bytes"),
        (c_void_p, "input_scale grad_scale"),
        (c_int32, "margin"),
        (c_uint8, "dtype weight_dtype weight_grad_dtype casts scaling grad_format"),
        (c_bool, "fast_forward fast_input_grad fast_weight_grad"),
    )


class PermuteCall(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "tokens top_k rows cols"),
        (c_void_p, "slots choices weights x out"),
        (c_uint8, "dtype"),
        (c_bool, "combines"),
    )


PARAMETERS: dict[str, tuple[type, ...]] = {
    "grouped_linear": (ctypes.POINTER(Place), ctypes.POINTER(GroupedCall)),
    "permute": (ctypes.POINTER(Place), ctypes.POINTER(PermuteCall)),
    "cross_entropy": (ctypes.POINTER(Place), ctypes.POINTER(LossCall)),
    "require": (c_int64, c_uint8),
    "update_scales": (ctypes.POINTER(Place), ctypes.POINTER(UpdateScales), c_int64),
    "cast_weight": (ctypes.POINTER(Place), ctypes.POINTER(WeightCall)),
    "run_layer": (ctypes.POINTER(Place), ctypes.POINTER(LayerCall)),
    "record_layer": (ctypes.POINTER(Place), ctypes.POINTER(LayerCall), ctypes.POINTER(c_void_p)),
    "replay": (ctypes.POINTER(Place), c_void_p),
    "free_recording": (c_void_p,),
}
