"""A process that prepares one timing, and runs it when its turn comes."""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from .row import Setting, Timing

PATIENCE = 300  # seconds, for either half
PACKAGE = Path(__file__).resolve().parents[2] / "python"
SHOWN_LINES = 4  # of a failure's output


def serve(prepare: Callable[[Setting], Timing], setting: Setting, cores: int, parent: Connection, log: Path) -> None:
    os.setpgid(0, 0)  # so that what it starts can be ended with it
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.path.insert(0, str(PACKAGE))
    os.environ |= {"OCTAVO_BUILD": str(setting.program.parent), "HF_HUB_OFFLINE": "1"}
    os.environ.pop("OCTAVO_API_KEY", None)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(cores))
    try:
        timing = prepare(setting)
        parent.send({})
        parent.recv()
        parent.send(timing())
    except (Exception, SystemExit):
        traceback.print_exc(limit=0)


class Worker:
    def __init__(self, prepare: Callable[[Setting], Timing], setting: Setting, cores: int = 1) -> None:
        """`cores` are those that it may compile on."""
        context = multiprocessing.get_context("spawn")
        self.log = Path(tempfile.mkdtemp(dir=setting.folder)) / "log"
        self.log.touch()
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(prepare, setting, cores, theirs, self.log))
        self.process.start()
        theirs.close()

    def wait(self) -> bool:
        """Until it has something to say, or has ended."""
        return self.pipe.poll(PATIENCE)

    def receive(self) -> dict[str, Any]:
        if not self.wait():
            raise TimeoutError(f"no answer in {PATIENCE} seconds")
        answer: dict[str, Any] = self.pipe.recv()
        return answer

    def measure(self) -> dict[str, Any]:
        """The figures, or an `error`. The device is free again afterwards."""
        try:
            self.receive()
            start = time.perf_counter()
            self.pipe.send("go")
            return self.receive() | {"wall_seconds": time.perf_counter() - start}
        except (EOFError, OSError) as error:
            lines = self.log.read_text(errors="replace").strip().splitlines()[-SHOWN_LINES:]
            return {"error": "\n".join(filter(None, [*lines, str(error)])) or "its process was killed"}
        finally:
            self.end()

    def end(self) -> None:
        if self.pipe.closed:
            return
        self.pipe.close()
        assert self.process.pid is not None
        with contextlib.suppress(ProcessLookupError):  # it may not have made its group yet
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
