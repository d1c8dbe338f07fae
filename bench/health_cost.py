"""Prints what the health figures and the guard add to a training step.

python3 bench/health_cost.py TEXT [--shape llama-1b] [--steps 24]

Two runs have neither. Two have the guard, and measure their health so often that a short run shows the cost. Those come
in the middle, so that a GPU which warms up slows both sides alike.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from program import PLAIN_ADAMW, add_program_option, run

EVERY = 6
USUAL_INTERVAL = 100


def times(options: argparse.Namespace, *flags: object) -> list[tuple[int, float]]:
    """Each step with its seconds a token, once the GPU is warm."""
    with tempfile.TemporaryDirectory() as out:
        command = ["train", "--model", options.shape, "--data", options.text, "--steps", options.steps, "--out", out]
        result = run(options.program, *command, *PLAIN_ADAMW, *flags)
        lines = map(json.loads, (Path(out) / "metrics.jsonl").read_text().splitlines())
        steps = [(line["step"], 1 / line["tokens_per_second"]) for line in lines if line["step"] > 3]
    speed = f"{1 / statistics.median(time for _, time in steps):,.0f} tokens/s"
    print(f"{' '.join(map(str, flags))}: {speed}, peak {result['peak_gib']:.2f} GiB on {result['device']}", flush=True)
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--shape", default="llama-1b")
    parser.add_argument("--steps", type=int, default=4 * EVERY)
    add_program_option(parser)
    options = parser.parse_args()

    off, on = ("--guard", "off", "--health-every", 0), ("--health-every", EVERY)
    first, second, third, last = (times(options, *flags) for flags in (off, on, on, off))
    bare = statistics.mean(time for _, time in first + last)
    usual = statistics.mean(time for step, time in second + third if step % EVERY != 0) / bare
    extra = statistics.mean(time for step, time in second + third if step % EVERY == 0) / bare - usual
    print(f"a guarded step takes {usual - 1:+.2%}, and a measured one {extra:+.1%} more")
    print(f"with one in {USUAL_INTERVAL} measured: {usual - 1 + extra / USUAL_INTERVAL:+.2%}")


if __name__ == "__main__":
    main()
