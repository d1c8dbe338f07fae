"""Pre-trains the `small` preset on text, and fine-tunes it to translate in BF16 and under each FP8 recipe.

python3 bench/fine_tuning.py TEXT PAIRS [--seeds 3]

PAIRS is a folder with train.en, train.de, dev.en and dev.de.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from program import PLAIN_ADAMW, add_program_option, run

SHAPE = ["--batch", 32, "--seq", 512, "--valid-every", 100000]
VARIANTS = {
    "bf16": ["--precision", "bf16"],
    **{recipe: ["--precision", "fp8", "--recipe", recipe] for recipe in ("delayed", "current", "block")},
    "all-fp8": ["--precision", "fp8", "--head-precision", "fp8", "--swiglu-precision", "fp8", "--all-fp8"],
}


def compare(options: argparse.Namespace, scratch: Path) -> None:
    base = scratch / "base"
    model = ["--model", "small", "--vocab", 8192, *SHAPE, *PLAIN_ADAMW]
    plain = run(options.program, "train", *model, "--data", options.text, "--epochs", 2, "--out", base)
    print(f"plain text, delayed: {plain['tokens_per_second']:,.0f} tokens/s on {plain['device']}")
    pairs = options.pairs
    tune = ["train", "--model", base, *SHAPE, "--source", pairs / "train.en", "--target", pairs / "train.de"]
    tune += ["--valid-source", pairs / "dev.en", "--valid-target", pairs / "dev.de"]
    means: list[float] = []
    for name, flags in ((name, VARIANTS[name]) for name in options.variants):
        seeds = range(options.seeds)
        runs = [run(options.program, *tune, *flags, "--seed", n, "--out", scratch / f"{name}-{n}") for n in seeds]
        means.append(statistics.mean(result["valid_loss"] for result in runs))
        each = " ".join(f"{result['valid_loss']:.4f}" for result in runs)
        speed = statistics.mean(result["tokens_per_second"] for result in runs)
        print(
            f"{name:8} {each}  mean {means[-1]:.4f}  {means[-1] / means[0] - 1:+.2%}  {speed:,.0f} tokens/s", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    add_program_option(parser)
    with tempfile.TemporaryDirectory() as scratch:
        compare(parser.parse_args(), Path(scratch))


if __name__ == "__main__":
    main()
