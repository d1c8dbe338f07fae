"""Runs the `octavo` program for the examples."""

import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = ROOT / os.environ.get("OCTAVO_BUILD", "build") / "octavo"
RUNS = ROOT / "runs"

# Flags that cannot be given together.
RIVALS = {"--steps": "--epochs", "--vocab": "--tokenizer"}


def value_of(flag: str, flags: Sequence[str]) -> str | None:
    """The value of `--flag VALUE` or `--flag=VALUE`, or None if the flag is absent."""
    for word, following in itertools.pairwise([*flags, ""]):
        name, equals, value = word.partition("=")
        if name == flag:
            return value if equals else following
    return None


def with_defaults(flags: Sequence[str], defaults: Mapping[str, object]) -> list[str]:
    """The user's flags, after those defaults that they leave open."""
    chosen = []
    for flag, value in defaults.items():
        if value_of(flag, flags) is None and value_of(RIVALS.get(flag, flag), flags) is None:
            chosen += [flag, str(value)]
    return [*chosen, *flags]


def unused_folder(name: str) -> Path:
    """The first of runs/NAME-1, runs/NAME-2 and so on that does not exist."""
    folders = (RUNS / f"{name}-{number}" for number in itertools.count(1))
    return next(folder for folder in folders if not os.path.lexists(folder))


def short(path: Path) -> str:
    """`path` as one would type it in the working folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def command_line(*arguments: str) -> str:
    program = short(PROGRAM)
    return shlex.join([program if "/" in program else f"./{program}", *arguments])


def ask(*arguments: str, threads: int | None = None) -> Any:
    """The result of a command as JSON. Its notices are shown only if it fails."""
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    done = subprocess.run([PROGRAM, *arguments, "--json"], env=environment, capture_output=True, check=False)
    if done.returncode != 0:
        sys.stderr.buffer.write(done.stderr)
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def train(flags: Sequence[str]) -> Path:
    """Shows the command, runs it and returns the run folder. Exits as the program does unless the run finishes."""
    print(f"\n$ {command_line('train', *flags)}", flush=True)
    # Ctrl-C reaches the program too, which needs a moment to save.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    status = subprocess.run([PROGRAM, "train", *flags], check=False).returncode
    signal.signal(signal.SIGINT, handler)
    if status != 0:
        sys.exit(status if status > 0 else 128 - status)
    return Path(value_of("--out", flags) or "")
