"""Stands in for Transformer Engine, in this process and in every Python that it starts."""

import os
import sys
from pathlib import Path

from . import _finder

STARTUP_FOLDER = str(Path(__file__).resolve().parent / "startup")


def replace_transformer_engine() -> None:
    """After it, `import transformer_engine` and that package's metadata are Octavo's. Child processes inherit this.

    Call it before importing a framework, since some look for Transformer Engine only as they load.
    """
    if not _finder.is_installed():
        if _finder.NAME in sys.modules:
            raise RuntimeError("transformer_engine is imported already; call replace_transformer_engine() before that")
        if "megatron.core" in sys.modules:
            raise RuntimeError("megatron.core is imported already; call replace_transformer_engine() before that")
        _finder.install()
    others = [
        entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", STARTUP_FOLDER)
    ]
    os.environ["PYTHONPATH"] = os.pathsep.join([STARTUP_FOLDER, *others])


def mark_as_stand_in(layer: object) -> None:
    """Lightning knows Transformer Engine's layers by this. The class keeps its own module, for pickle and inspect."""
    if _finder.is_installed():
        vars(layer)["__module__"] = f"{_finder.NAME}.pytorch"
