"""Octavo answers to Transformer Engine's name when it is asked to, in child processes too, and never otherwise."""

import os
import subprocess
import sys

import pytest

from conftest import ROOT

PROBE = """
import importlib.metadata, importlib.util, sys

def probe():
    import transformer_engine
    assert transformer_engine.__version__ == importlib.metadata.version("Transformer-Engine") == "2.12.0+octavo"
    from transformer_engine.common.recipe import Format
    assert Format.__module__ == "octavo.common.recipe"
"""
SCRIPT = """
import multiprocessing, subprocess
from probe import *

if __name__ == "__main__":
    assert "torch" not in sys.modules and sys.flags.dont_write_bytecode and sys.customized
    probe()
    child = multiprocessing.get_context("spawn").Process(target=probe)
    child.start()
    child.join()
    subprocess.run([sys.executable, "-c", "import probe; probe.probe()"], check=True)
    print(child.exitcode, sys.argv[1:])
    sys.exit(7)
"""
IN_PROCESS = """
import pickle, subprocess
from probe import *
import octavo.pytorch

assert "transformer_engine" not in sys.modules
assert importlib.metadata.version("transformer-engine") == "1.0"
assert importlib.util.find_spec("transformer_engine").origin.endswith("transformer_engine/__init__.py")
assert octavo.pytorch.Linear(4, 4).__module__.startswith("octavo")
for _ in range(2):
    octavo.pytorch.replace_transformer_engine()
probe()
assert [one.version for one in importlib.metadata.distributions(name="transformer_engine")].count("2.12.0+octavo") == 1
assert not list(importlib.metadata.distributions(name="transformer_engine", path=[sys.prefix]))

import transformer_engine, transformer_engine.pytorch.attention.rope as rope
from transformer_engine.pytorch.fp8 import FP8GlobalStateManager
assert transformer_engine.pytorch is octavo.pytorch and rope is octavo.pytorch.attention.rope
assert rope.__spec__.name == "octavo.pytorch.attention.rope"
with octavo.pytorch.autocast():
    assert FP8GlobalStateManager.is_fp8_enabled()
assert type(pickle.loads(pickle.dumps(octavo.pytorch.Linear(4, 4)))) is octavo.pytorch.Linear
for name in ("transformer_engine.pytorch.cpp_extensions", "transformer_engine._native", "transformer_engine.paddle"):
    assert importlib.util.find_spec(name) is None
subprocess.run([sys.executable, "-c", "import probe; probe.probe()"], check=True)
"""


@pytest.fixture
def python(tmp_path):
    """Where another Transformer Engine is installed, and the user has a sitecustomize."""
    files = {
        "probe.py": PROBE,
        "script.py": SCRIPT,
        "sitecustomize.py": "import sys; sys.customized = True",
        "transformer_engine/__init__.py": "",
        "transformer_engine-1.0.dist-info/METADATA": "Name: transformer_engine\nVersion: 1.0\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT / 'python'}"}
        return subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_the_command_runs_a_script_as_python_would(python):
    done = python("-B", "-m", "octavo.pytorch", "script.py", "--help", "a b")
    assert (done.returncode, done.stdout) == (7, "0 ['--help', 'a b']\n"), done.stderr


def test_the_command_without_a_script_shows_its_usage(python):
    done = python("-m", "octavo.pytorch")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Usage: python -m octavo.pytorch SCRIPT" in done.stderr


def test_the_function_replaces_the_package_and_nothing_else_does(python):
    done = python("-c", IN_PROCESS)
    assert done.returncode == 0, done.stderr


def test_it_is_too_late_after_the_real_package_is_imported(python):
    done = python("-c", "import transformer_engine, octavo.pytorch as te; te.replace_transformer_engine()")
    assert "RuntimeError: transformer_engine is imported already" in done.stderr
