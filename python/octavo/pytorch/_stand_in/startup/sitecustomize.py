"""Python runs this as it starts, once replace_transformer_engine() has put its folder on PYTHONPATH."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def _run(spec: "importlib.machinery.ModuleSpec | None") -> ModuleType:
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_folder = Path(__file__).resolve().parent
sys.path[:] = [entry for entry in sys.path if Path(entry) != _folder]
# By its path, since importing octavo.pytorch would load PyTorch into every helper process.
_run(importlib.util.spec_from_file_location("_octavo_stand_in", _folder.parent / "_finder.py")).install()

_shadowed = importlib.machinery.PathFinder.find_spec("sitecustomize")
if _shadowed is not None:
    _run(_shadowed)
