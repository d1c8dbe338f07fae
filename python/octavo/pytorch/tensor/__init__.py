"""The tensors that quantized_model_init makes. One class serves both kinds of scale."""

from .._float8 import Float8Tensor
from . import float8_tensor, mxfp8_tensor, utils

QuantizedTensor = Float8Tensor

__all__ = ["Float8Tensor", "QuantizedTensor", "float8_tensor", "mxfp8_tensor", "utils"]
