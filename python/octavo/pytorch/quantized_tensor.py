"""QuantizedTensor, where Transformer Engine defines it."""

from .tensor import QuantizedTensor

__all__ = ["QuantizedTensor"]
