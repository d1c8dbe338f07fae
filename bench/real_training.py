"""Compares a real run, with its loading, logging and checkpoints, to `bench train` at the same shape.

python3 bench/real_training.py TEXT [--shape llama-1b] [--steps 90] [--save-every 30]

The run is timed by the clock, from its second step to its last. So it counts every checkpoint but the final one.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from program import PLAIN_ADAMW, add_program_option, follow_lines, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--shape", default="llama-1b")
    parser.add_argument("--steps", type=int, default=90)
    parser.add_argument("--save-every", type=int, default=30)
    add_program_option(parser)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as pool:
        flags = ["--model", options.shape, "--data", options.text, "--steps", options.steps, *PLAIN_ADAMW]
        flags += ["--save-every", options.save_every, "--keep", 1, "--out", Path(scratch) / "run"]
        training = pool.submit(run, options.program, "train", *flags)
        steps = follow_lines(Path(scratch) / "run/metrics.jsonl", lambda: not training.done())
        times = [time.perf_counter() for _ in steps]
        training.result()
    benchmark = run(options.program, "bench", "train", "--shape", options.shape)
    step_ms = 1e3 * (times[-1] - times[1]) / (len(times) - 2)
    share, real = benchmark["step_ms"] / step_ms, benchmark["tokens_per_second"] * benchmark["step_ms"] / step_ms
    print(f"train: {real:,.0f} tokens/s; bench train: {benchmark['tokens_per_second']:,.0f}; {share:.1%}")


if __name__ == "__main__":
    main()
