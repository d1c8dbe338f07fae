"""Times every feature through every interface, beside the hardware's limit and a peer.

python3 bench/matrix.py ['dpo/*' '*/qwen3-0.6b' ...] [--results matrix.jsonl] [--json]

It makes its own models and data, in up to 20 GiB of TMPDIR. The peers need PyTorch, transformers and Accelerate.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from matrix_rows.catalog import select_rows
from matrix_rows.limits import Ceilings
from matrix_rows.report import as_markdown, make_report
from matrix_rows.results import Results, Side
from matrix_rows.row import Row, Setting
from matrix_rows.schedule import Measured, run_octavo, run_peers
from program import add_program_option, run

SHARE_FOR_COMPILING = 0.85  # of the device's memory


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the rows' names, in the order to run them")
    parser.add_argument(
        "--seed", type=int, help="of the seeded rows' sizes; by default a new one, or that of --results"
    )
    parser.add_argument("--measure", choices=["both", "octavo", "peers", "nothing"], default="both")
    parser.add_argument("--results", type=Path, help="gets each result as it comes; those that it has are not repeated")
    parser.add_argument("--again", action="store_true", help="repeats them")
    parser.add_argument("--seconds", type=float, default=1, help="to time a row for")
    parser.add_argument("--budget", type=float, default=math.inf, help="seconds after which no further row starts")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--sizes", choices=["auto", "real", "tiny"], default="auto", help="auto is tiny on the CPU")
    parser.add_argument("--json", action="store_true")
    add_program_option(parser)
    return parser.parse_args()


def find_device(options: argparse.Namespace) -> dict[str, Any]:
    devices = {entry["device"]: entry for entry in reversed(run(options.program, "info")["devices"])}
    usual = "cuda" if devices["cuda"]["available"] else "cpu"
    device: dict[str, Any] = devices[usual if options.device == "auto" else options.device]
    if not device["available"]:
        raise SystemExit(device["reason"])
    return device


def record(measured: Measured, side: Side, results: Results, deadline: float) -> None:
    with contextlib.closing(measured):
        while time.monotonic() < deadline and (next_one := next(measured, None)):
            row, figures = next_one
            results.add(row, side, figures)
            outcome = figures.get("error") or "{tokens_per_second:,.0f} tokens/s, in {wall_seconds:.1f} s".format(
                **figures
            )
            print(f"{row.name}, {side}: {outcome}", file=sys.stderr)


def measure(options: argparse.Namespace, device: dict[str, Any], rows: list[Row], results: Results) -> None:
    def wanted(side: Side) -> list[Row]:
        runnable = [row for row in rows if side == "octavo" or row.peer_name]
        return [row for row in runnable if options.again or "tokens_per_second" not in results.figures(row, side)]

    deadline = time.monotonic() + options.budget
    if results.ceilings is None:
        results.add_ceilings(Ceilings.measure(options.program, device["device"]))
    elif results.ceilings.device != device["name"]:
        raise SystemExit(f"{options.results} is from {results.ceilings.device}, and this is {device['name']}")
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(options.program.resolve(), device["device"], options.seconds, Path(folder))
        if options.measure != "peers":
            record(run_octavo(wanted("octavo"), setting), "octavo", results, deadline)
        if options.measure == "both" and importlib.util.find_spec("torch") is None:
            print("PyTorch is not installed, so no peer runs.", file=sys.stderr)
        elif options.measure != "octavo":
            memory = SHARE_FOR_COMPILING * device.get("memory_gib", math.inf) * 2**30
            record(run_peers(wanted("peer"), setting, memory), "peer", results, deadline)


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # which ends the workers too
    results = Results(options.results, options.seed)
    rows = select_rows(options.patterns, results.seed)
    device = None if options.measure == "nothing" else find_device(options)
    on_cpu = device["device"] == "cpu" if device else options.device == "cpu"
    if options.sizes == "tiny" or (options.sizes == "auto" and on_cpu):
        rows = [row.shrunk() for row in rows]
    if device:
        measure(options, device, rows, results)
    report = make_report(rows, results)
    print(json.dumps(report) if options.json else as_markdown(report))
    sys.exit(1 if report["failed"] else 0)


if __name__ == "__main__":
    main()
