"""Prints what the health figures and the guard add to a training step.

python3 bench/health_cost.py TEXT [--shape llama-1b] [--steps 24]

One run has neither. The other has the guard, and measures its health so often that a short run shows the cost.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from program import add_program_option, run

EVERY = 6
USUAL_INTERVAL = 100


def rates(options: argparse.Namespace, *flags: object) -> dict[int, float]:
    """Tokens a second, by step, once the card is warm."""
    with tempfile.TemporaryDirectory() as out:
        command = ["train", "--model", options.shape, "--data", options.text, "--steps", options.steps, "--out", out]
        result = run(options.program, *command, *flags)
        print(f"{' '.join(map(str, flags))}: peak {result['peak_gib']:.2f} GiB on {result['device']}", flush=True)
        lines = map(json.loads, (Path(out) / "metrics.jsonl").read_text().splitlines())
        return {line["step"]: line["tokens_per_second"] for line in lines if line["step"] > 3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--shape", default="llama-1b")
    parser.add_argument("--steps", type=int, default=4 * EVERY)
    add_program_option(parser)
    options = parser.parse_args()

    bare = statistics.median(rates(options, "--guard", "off", "--health-every", 0).values())
    times = {step: bare / rate for step, rate in rates(options, "--health-every", EVERY).items()}
    usual = statistics.median(time for step, time in times.items() if step % EVERY != 0)
    extra = statistics.median(time for step, time in times.items() if step % EVERY == 0) - usual
    print(f"a guarded step takes {usual - 1:+.2%}, and a measured one {extra:+.1%} more")
    print(f"with one in {USUAL_INTERVAL} measured: {usual - 1 + extra / USUAL_INTERVAL:+.2%}")


if __name__ == "__main__":
    main()
