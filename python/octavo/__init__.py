"""FP8 training and inference for language models."""

from ._native import Error, InputError

__all__ = ["Error", "InputError"]
