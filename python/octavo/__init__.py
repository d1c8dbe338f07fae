"""FP8 training and inference for language models.

`Model` runs the inference engine, and needs no PyTorch. `octavo.pytorch` and `octavo.jax` have the layers for those
frameworks.
"""

import importlib as _importlib
import typing as _typing

from . import _native
from ._model import Model
from ._native import Error, InputError
from ._results import Chunk, Completion, ModelInfo, ToolCall, TranslatedSentence, Translation, TranslationError

__all__ = [
    "Chunk",
    "Completion",
    "Error",
    "InputError",
    "Model",
    "ModelInfo",
    "ToolCall",
    "TranslatedSentence",
    "Translation",
    "TranslationError",
]

__version__: str

if not _typing.TYPE_CHECKING:  # or a type checker would take any name for an attribute

    def __getattr__(name):
        """An import alone loads neither the library nor a framework."""
        if name in ("common", "jax", "pytorch"):
            return _importlib.import_module(f".{name}", __name__)
        if name == "__version__":
            return _native.version()
        raise AttributeError(f"module 'octavo' has no attribute {name!r}")
