"""Loads liboctavo. Its C functions are in src/python."""

import ctypes
import functools
import os
from collections.abc import Callable
from pathlib import Path


class Error(RuntimeError):
    """A failure that is not the caller's doing, such as a full disk or a GPU fault."""


class InputError(Error, ValueError):
    """A bad option, text or file. The message names the cause and the remedy."""


def folder() -> Path:
    """Of the library and the program: in the package, or else in the checkout's build."""
    package = Path(__file__).resolve().parent
    if (package / "lib").is_dir():
        return package / "lib"
    return Path(os.environ.get("OCTAVO_BUILD", package.parents[1] / "build"))


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(folder() / "liboctavo.so"))
    loaded.octavo_last_error.restype = ctypes.c_char_p
    return loaded


def function(name: str, *parameters: type) -> Callable[..., None]:
    """One that returns a status, as one that raises."""
    entry = library()[name]
    entry.argtypes = parameters

    def call(*arguments: object) -> None:
        if status := entry(*arguments):
            raise (InputError if status == 2 else Error)(library().octavo_last_error().decode(errors="replace"))

    return call
