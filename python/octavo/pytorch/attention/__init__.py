"""Attention, and rotary positions."""

from ._core import DotProductAttention
from ._multi_head import MultiheadAttention
from .inference import InferenceParams
from .rope import RotaryPositionEmbedding, apply_rotary_pos_emb

__all__ = [
    "DotProductAttention",
    "InferenceParams",
    "MultiheadAttention",
    "RotaryPositionEmbedding",
    "apply_rotary_pos_emb",
]
