"""The C++ API as another project meets it."""

import re
import shutil
import subprocess

import pyarrow.parquet
import pytest

from conftest import BUILD, ROOT


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_headers_include_only_each_other_and_the_standard_library():
    headers = {f"octavo/{file.name}": file.read_text() for file in (ROOT / "include/octavo").iterdir()}
    included = {name for text in headers.values() for name in re.findall(r'#include [<"](.*)[>"]', text)}
    assert {name for name in included if not re.fullmatch("[a-z_]+", name)} == headers.keys() - {"octavo/octavo.h"}


def test_the_library_exports_only_the_api():
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", BUILD / "liboctavo.so").splitlines()
    assert any("octavo::v1::train(" in symbol for symbol in symbols)
    ours = r"\w+ \w ((\w+ (name )?for )?octavo::v1::|octavo_\w+$)"
    assert [symbol for symbol in symbols if not re.match(ours, symbol)] == []


def test_the_example_builds_against_an_installed_copy_and_runs(octavo, tmp_path):
    if not shutil.which("cmake"):
        pytest.skip("there is no CMake on this machine")
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "installed")
    prefix = (tmp_path / "installed").rename(tmp_path / "moved")
    project = shutil.copytree(ROOT / "examples/cpp", tmp_path / "project")
    flags = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wpedantic -Werror"
    run("cmake", "-G", "Ninja", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}", flags)
    run("cmake", "--build", project / "build")
    printed = run(project / "build/toy_translator", tmp_path / "toy")
    assert "step 150 of 150" in printed
    assert printed.endswith(
        "Die Eule wartet.\nDie Katze trinkt. Der Hund schläft.\nEnglish: The horse plays.\nGerman: Das Pferd spielt.\n"
    )
    assert (
        run(prefix / "bin/octavo", "translate", "--model", tmp_path / "toy/run", input="The owl waits.\n")
        == "Die Eule wartet.\n"
    )
    pyarrow.parquet.write_table(pyarrow.table({"text": ["The owl waits."] * 9}), tmp_path / "rows.parquet")
    if (BUILD / "liboctavo_parquet.so").exists():
        assert "perplexity" in run(
            prefix / "bin/octavo",
            "eval",
            "--model",
            tmp_path / "toy/run",
            "--data",
            tmp_path / "rows.parquet",
            "--json",
        )
