"""Answers imports of transformer_engine, and questions about its metadata. It needs only the standard library."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

NAME = "transformer_engine"
VERSION = "2.12.0+octavo"  # the release whose API the layers have
_EXTENSION = f"{NAME}_torch"
_PARTS = ("common", "pytorch", "jax")
_ADAPTERS = {
    "accelerate.accelerator": "let_accelerate_keep_parameters",
    "peft.tuners.lora.model": "let_peft_merge",
    "lightning.pytorch.strategies.strategy": "let_lightning_resume",
    "pytorch_lightning.strategies.strategy": "let_lightning_resume",
}
_FILES = {
    "METADATA": f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\nSummary: Octavo, standing in\n",
    "top_level.txt": f"{NAME}\n",
}


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return _FILES.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


def _own_name(name: str) -> str:
    return "octavo.pytorch._stand_in._extension" if name == _EXTENSION else "octavo" + name[len(NAME) :]


def _part(name: str) -> ModuleType:
    if name not in _PARTS:
        raise AttributeError(f"module {NAME!r} has no attribute {name!r}")
    try:
        return importlib.import_module(f"{NAME}.{name}")
    except ModuleNotFoundError as error:  # hasattr is how callers ask which fronts there are
        raise AttributeError(f"{NAME}.{name} cannot be imported: {error}") from error


def _adapt(module: ModuleType) -> None:
    getattr(importlib.import_module("octavo.pytorch._stand_in._adapters"), _ADAPTERS[module.__name__])(module)


class _AdaptingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _adapt(module)


class _Finder(importlib.metadata.DistributionFinder, importlib.abc.Loader):
    stands_in = True  # a child process has this class from another import of the file

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name == NAME:
            return ModuleSpec(name, self, is_package=True)
        if name in _ADAPTERS:
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            if spec is not None and spec.origin is not None:
                spec.loader = _AdaptingLoader(name, spec.origin)
            return spec
        is_in_part = name.startswith(NAME + ".") and name.split(".")[1] in _PARTS
        if name == _EXTENSION or (is_in_part and importlib.util.find_spec(_own_name(name))):
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == NAME:
            vars(module).update(__version__=VERSION, __getattr__=_part, __file__=__file__)
        else:  # the very module, so that both names share its classes and its state
            sys.modules[module.__name__] = importlib.import_module(_own_name(module.__name__))

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        context = context or self.Context()
        # An installer asks folder by folder, and must not take this for something installed there.
        if list(context.path) == sys.path and re.sub(r"[-_.]+", "_", context.name or NAME).lower() == NAME:
            yield _Distribution()


def is_installed() -> bool:
    return any(getattr(finder, "stands_in", False) for finder in sys.meta_path)


def install() -> None:
    """Ahead of the others, so that it hides a Transformer Engine that is installed."""
    sys.meta_path.insert(0, _Finder())
    for name in _ADAPTERS.keys() & sys.modules.keys():
        _adapt(sys.modules[name])
