"""Octavo's FP8 layers for PyTorch, under Transformer Engine's names."""

from . import (
    attention,
    distributed,
    fp8,
    graph,
    module,
    ops,
    optimizers,
    permutation,
    quantization,
    router,
    tensor,
    utils,
)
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
from ._float8 import Float8Tensor
from ._grouped import Fp8Padding, Fp8Unpadding, GroupedLinear
from ._linear import LayerNormLinear, Linear
from ._mlp import LayerNormMLP
from ._model_init import fp8_model_init, quantized_model_init
from ._norms import LayerNorm, RMSNorm
from ._stand_in import replace_transformer_engine
from ._transformer import TransformerLayer
from .attention import DotProductAttention, InferenceParams, MultiheadAttention, RotaryPositionEmbedding
from .cross_entropy import parallel_cross_entropy
from .distributed import CudaRNGStatesTracker, checkpoint
from .graph import make_graphed_callables
from .module import destroy_ub, initialize_ub
from .permutation import (
    moe_permute,
    moe_permute_and_pad_with_probs,
    moe_permute_with_probs,
    moe_sort_chunks_by_index,
    moe_sort_chunks_by_index_with_probs,
    moe_unpermute,
)
from .tensor import QuantizedTensor

__all__ = [
    "Conversion",
    "CudaRNGStatesTracker",
    "DotProductAttention",
    "Float8Tensor",
    "Fp8Padding",
    "Fp8Unpadding",
    "GroupedLinear",
    "InferenceParams",
    "LayerNorm",
    "LayerNormLinear",
    "LayerNormMLP",
    "Linear",
    "MultiheadAttention",
    "QuantizedTensor",
    "RMSNorm",
    "RotaryPositionEmbedding",
    "TransformerLayer",
    "attention",
    "autocast",
    "check_fp8_support",
    "checkpoint",
    "convert",
    "destroy_ub",
    "distributed",
    "fp8",
    "fp8_autocast",
    "fp8_model_init",
    "get_default_recipe",
    "get_device_compute_capability",
    "graph",
    "initialize_ub",
    "is_bf16_available",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
    "make_graphed_callables",
    "module",
    "moe_permute",
    "moe_permute_and_pad_with_probs",
    "moe_permute_with_probs",
    "moe_sort_chunks_by_index",
    "moe_sort_chunks_by_index_with_probs",
    "moe_unpermute",
    "ops",
    "optimizers",
    "parallel_cross_entropy",
    "permutation",
    "quantization",
    "quantized_model_init",
    "replace_transformer_engine",
    "router",
    "tensor",
    "utils",
]
