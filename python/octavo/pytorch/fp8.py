"""`quantization` by its older name."""

from .quantization import *  # noqa: F403
from .quantization import __all__ as __all__
