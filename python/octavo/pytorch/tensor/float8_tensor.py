"""Float8Tensor, where Transformer Engine has it."""

from .._float8 import Float8Tensor

__all__ = ["Float8Tensor"]
