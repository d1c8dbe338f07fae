"""Loads liboctavo. Its C functions are in src/python."""

import contextlib
import ctypes
import functools
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path


class Error(RuntimeError):
    """A failure that is not the caller's doing, such as a full disk or a GPU fault."""


class InputError(Error, ValueError):
    """A bad option, text or file. The message names the cause and the remedy."""


PACKAGE = Path(__file__).resolve().parent
IS_INSTALLED = (PACKAGE / "lib").is_dir()
SYSTEM_REMEDY = "on Debian or Ubuntu, run: apt-get install libcurl4 libgomp1"
# Where the wheels of CUDA 13, CUDA 12, cuDNN and NCCL put their libraries.
LIBRARY_FOLDERS = [f"nvidia/{part}/lib" for part in ("cu13", "cublas", "cuda_nvrtc", "cudnn", "nccl")]


def folder() -> Path:
    """Of the library and the program: in the package, or else in the checkout's build."""
    return PACKAGE / "lib" if IS_INSTALLED else Path(os.environ.get("OCTAVO_BUILD", PACKAGE.parents[1] / "build"))


def show_package_libraries() -> None:
    """Tells src/backend/cuda/vendor/libraries.cpp where NVIDIA's wheels are. They are sought as PyTorch seeks them."""
    folders = (Path(root, name).absolute() for root in sys.path if root for name in LIBRARY_FOLDERS)
    given = os.environ.get("OCTAVO_LIBRARY_PATH", "").split(":")
    found = [str(folder) for folder in folders if folder.is_dir()]
    os.environ["OCTAVO_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, given + found)))


def require_address_space() -> None:
    """As OpenBLAS loads, it maps 128 MiB for each thread, and retries for ever where `ulimit -v` forbids that."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    threads = min(os.cpu_count() or 1, int(asked) if asked.isdecimal() and int(asked) > 0 else 128)
    mebibytes = 128 * threads + 256  # with the libraries themselves
    try:
        for part in [mmap.mmap(-1, 128 << 20, flags=mmap.MAP_PRIVATE) for _ in range(mebibytes // 128)]:
            part.close()
    except OSError:
        remedy = "raise `ulimit -v` or `-d`, or lower OMP_NUM_THREADS"
        raise Error(f"Octavo's library needs {mebibytes} MiB of virtual memory to load; {remedy}") from None


@contextlib.contextmanager
def brief_spinning() -> Iterator[None]:
    """OpenMP's idle threads spin for milliseconds, so on cores that others use a step takes many times as long.

    The runtime reads the environment only as it loads. PyTorch may come to share it, so the spinning is only shortened.
    """
    is_chosen = os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"}
    if not is_chosen:
        os.environ["GOMP_SPINCOUNT"] = "1000"
    try:
        yield
    finally:
        if not is_chosen:
            del os.environ["GOMP_SPINCOUNT"]


@functools.cache
def library() -> ctypes.CDLL:
    require_address_space()
    show_package_libraries()
    try:
        with brief_spinning():
            loaded = ctypes.CDLL(str(folder() / "liboctavo.so"))
    except OSError as error:
        remedy = SYSTEM_REMEDY if IS_INSTALLED else "run: cmake --build build --target octavo_api"
        raise Error(f"cannot load Octavo's library ({error}); {remedy}") from None
    loaded.octavo_last_error.restype = loaded.octavo_version.restype = ctypes.c_char_p
    return loaded


def version() -> str:
    return str(library().octavo_version().decode())


def function(name: str, *parameters: type, holds_gil: bool = False) -> Callable[..., None]:
    """One that returns a status, as one that raises."""
    entry = (ctypes.PyDLL(library()._name) if holds_gil else library())[name]
    entry.argtypes = parameters

    def call(*arguments: object) -> None:
        if status := entry(*arguments):
            raise (InputError if status == 2 else Error)(library().octavo_last_error().decode(errors="replace"))

    return call
