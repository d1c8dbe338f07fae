"""The wheel, and `pip install` from a git URL, as a user meets them outside the checkout."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import torch

from conftest import BUILD, ROOT
from serving import Server

pytestmark = pytest.mark.skipif(
    (ROOT / "build").resolve() != BUILD, reason="it builds the checkout, and not this build"
)


def setting(name):
    found = re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    return found[1] if found else ""


def run(*command, cwd, **variables):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "OCTAVO_LIBRARY_PATH")
    }
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment | variables, timeout=1700)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A new virtual environment, with nothing in it but pip's work."""

    def __init__(self, folder, requirement, **variables):
        self.folder, self.python = folder, folder / "venv/bin/python"
        run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
        run(sys.executable, "-m", "pip", "--python", self.python, "install", requirement, cwd=folder, **variables)
        (self.packages,) = folder.glob("venv/lib/python*/site-packages")

    def command(self, *args):
        return [self.folder / "venv/bin/octavo", *map(str, args)]

    def octavo(self, *args):
        return json.loads(run(*self.command(*args, "--json"), cwd=self.folder))

    def check_serving(self):
        greedy = self.octavo(
            "generate", "--model", "run", "--device", "cpu", "--prompt", "The", "--temperature", 0, "--max-tokens", 8
        )
        with Server(self, self.folder / "run") as server:
            answer = server.json("/v1/completions", {"prompt": "The", "temperature": 0, "max_tokens": 8})
            assert answer["choices"][0]["text"] == greedy["text"] != ""
            assert "<html" in server.send("/").text

    def borrow_pytorch(self):
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def check_training_and_serving(self, small_run):
        assert self.octavo(*small_run, "--steps", 20, "--device", "cpu", "--out", "run")["loss"] < 5
        script = "import octavo; print(octavo.__file__, len(octavo.Model('run').generate('The', max_tokens=3).ids))"
        assert run(self.python, "-c", script, cwd=self.folder) == f"{self.packages}/octavo/__init__.py 3\n"
        self.check_serving()
        self.borrow_pytorch()
        example = shutil.copy(ROOT / "examples/minigpt.py", self.folder)
        assert "Every model learned" in run(self.python, example, "--small", "--device", "cpu", cwd=self.folder)


@pytest.fixture(scope="module")
def as_built():
    """With the flags of the tests' own build, ccache has every object."""
    return {
        "CXX": setting("CMAKE_CXX_COMPILER"),
        "CMAKE_ARGS": f"-DOCTAVO_WERROR={setting('OCTAVO_WERROR')}",
        "OCTAVO_PARQUET": setting("OCTAVO_PARQUET"),
        "OCTAVO_JAX": setting("OCTAVO_JAX"),
    }


def test_the_wheel_works_alone_and_beside_pytorch_and_jax(tmp_path, small_run, as_built):
    has_cuda = setting("OCTAVO_CUDA") == "ON"
    cuda = {"OCTAVO_CUDA": "on" if has_cuda else "off", "OCTAVO_CUDA_TARGETS": setting("OCTAVO_CUDA_TARGETS")}
    run(ROOT / "scripts/wheel", "dist", cwd=tmp_path, **as_built, **cuda)
    (wheel,) = (tmp_path / "dist").glob("octavo-*-py3-none-manylinux*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "octavo/py.typed" in names
    assert not [name for name in names if re.search("cublas|cudnn|nccl|cudart", name)]
    installed = Environment(tmp_path, wheel)
    installed.check_training_and_serving(small_run)
    if as_built["OCTAVO_JAX"] == "ON":
        example = shutil.copy(ROOT / "examples/minigpt_flax.py", tmp_path)
        assert "The model learned" in run(installed.python, example, "--small", "--recipe", "block", cwd=tmp_path)

    if has_cuda:
        folder_of_the_build = str(Path(setting("CUDNN_LIBRARY")).parent)
        assert f":{folder_of_the_build}".encode() not in (installed.packages / "octavo/lib/octavo").read_bytes()
        versions = installed.octavo("info")["libraries"]
        major, minor, patch = map(int, versions["cudnn"].split("."))
        assert 10000 * major + 100 * minor + patch == torch.backends.cudnn.version()
        cublas = next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib/libcublasLt.so.*"))
        major, minor, patch = map(int, versions["cublas"].split("."))
        assert 10000 * major + 100 * minor + patch == ctypes.CDLL(cublas).cublasLtGetVersion()


def test_pip_builds_it_from_a_git_url(tmp_path, small_run, as_built):
    clone = tmp_path / "repository"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "build", "build-*", "dist", "runs"))
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
        run("git", *words, cwd=clone)
    variables = as_built | {"OCTAVO_CUDA": "off", "OCTAVO_PARQUET": "off", "OCTAVO_JAX": "off"}
    Environment(tmp_path, f"git+{clone.as_uri()}", **variables).check_training_and_serving(small_run)
