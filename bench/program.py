"""Runs Octavo for a benchmark."""

import argparse
import contextlib
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

# From random weights, these leave nothing to follow the data. A flag that comes after them overrides one.
PLAIN_ADAMW = ["--optimizer", "adamw", "--schedule", "cosine", "--weight-decay", "0.1", "--tie-embeddings", "off"]
PLAIN_ADAMW += ["--dropout", "0", "--label-smoothing", "0", "--train-reverse", "off", "--valid-split", "0"]
PLAIN_ADAMW += ["--final-model", "last", "--augment", "off"]


def add_program_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--program", type=Path, default=Path(__file__).parent.parent / "build/octavo")


def run(program: Path, *arguments: object) -> dict[str, Any]:
    """The command's JSON result. Its messages are shown only if it fails."""
    done = subprocess.run([program, *map(str, arguments), "--json"], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    result: dict[str, Any] = json.loads(done.stdout)
    return result


@contextlib.contextmanager
def serving(program: Path, *flags: object) -> Iterator[str]:
    """The address of a server that is ready."""
    command = [program, "serve", "--port", 0, "--json", *flags]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as server:
        try:
            ready = server.stdout and server.stdout.readline()
            if not ready:
                raise SystemExit(server.wait())
            yield json.loads(ready)["url"]
        except OSError as error:
            raise SystemExit(f"the server failed: {error}") from None
        finally:
            server.terminate()


def follow_lines(path: Path, is_running: Callable[[], bool]) -> Iterator[bytes]:
    """Each whole line of a log as it appears, until its writer has ended."""
    done, goes_on = 0, True
    while goes_on:
        goes_on = is_running()
        with contextlib.suppress(FileNotFoundError), path.open("rb") as log:
            log.seek(done)
            for line in log.read().split(b"\n")[:-1]:
                done += len(line) + 1
                yield line
        time.sleep(0.002)
