"""`tensor.float8_tensor` by its older name."""

from .tensor.float8_tensor import Float8Tensor

__all__ = ["Float8Tensor"]
