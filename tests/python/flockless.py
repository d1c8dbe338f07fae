"""Stands in for a cluster's file system, by replacing flock in the program."""

import os
import shutil
import subprocess

import pytest

BODIES = {"excludes-nobody": "return 0;", "not-implemented": "errno = ENOSYS; return -1;"}


def environment(kind, folder):
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler")
    source = f"#include <errno.h>\nint flock(int file, int operation) {{ {BODIES[kind]} }}\n"
    library = folder / "flock.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    return os.environ | {"LD_PRELOAD": str(library)}
