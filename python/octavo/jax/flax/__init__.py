"""Flax (Linen) modules, with the arguments and the parameters of Transformer Engine's."""

from ..sharding import extend_logical_axis_rules
from ._attention import MultiHeadAttention
from ._core_attention import DotProductAttention
from ._dense import DenseGeneral, LayerNorm, LayerNormDenseGeneral
from ._mlp import LayerNormMLP
from ._relative import RelativePositionBiases
from ._transformer import TransformerLayer, TransformerLayerType

__all__ = [
    "DenseGeneral",
    "DotProductAttention",
    "LayerNorm",
    "LayerNormDenseGeneral",
    "LayerNormMLP",
    "MultiHeadAttention",
    "RelativePositionBiases",
    "TransformerLayer",
    "TransformerLayerType",
    "extend_logical_axis_rules",
]
