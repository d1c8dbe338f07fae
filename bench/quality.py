"""Trains one model on a corpus in several precisions, and compares their validation bits a byte.

python3 bench/quality.py TRAIN VALID [--variants bf16 fp8] [--seeds 3] [--repeats 1] [--wide]
"""

import argparse
import json
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from program import add_program_option, run

COMMON = "--vocab 8192 --batch 32 --seq 512 --warmup 100 --valid-every 100000"
# Short sums hide the errors of fast accumulation. This model's are up to 16,384 long.
WIDE = {"model_type": "llama", "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 2}
WIDE |= {"num_attention_heads": 16, "num_key_value_heads": 4, "vocab_size": 8192}
VARIANTS = {
    "bf16": "--precision bf16",
    "fp8": "--precision fp8",
    "fp8-moments": "--precision fp8 --moment-precision fp8",
    "current": "--precision fp8 --recipe current",
    "block": "--precision fp8 --recipe block",
    "fast-forward": "--precision fp8 --fast-accumulation forward",
    "fast-off": "--precision fp8 --fast-accumulation off",
    "bf16-swiglu": "--precision fp8 --swiglu-precision bf16",
    "bf16-head": "--precision fp8 --head-precision bf16",
    "careful": "--precision fp8 --fast-accumulation off --swiglu-precision bf16 --head-precision bf16",
}


def model_flags(wide: bool, scratch: Path) -> list[object]:
    if not wide:
        return ["--model", "small", "--epochs", 2, "--lr", 1e-3]
    (scratch / "config.json").write_text(json.dumps(WIDE))
    return ["--model", scratch / "config.json", "--steps", 400, "--lr", 5e-4]


def bits_per_byte(options: argparse.Namespace, variant: str, seed: int, repeat: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        out = (options.keep or Path(scratch)) / f"{variant}-{seed}-{repeat}"
        command = ["train", *model_flags(options.wide, Path(scratch)), *COMMON.split(), *VARIANTS[variant].split()]
        command += ["--seed", seed, "--data", options.train, "--valid", options.valid, "--out", out]
        return float(run(options.program, *command)["valid_bits_per_byte"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=1, help="runs of each seed, which differ on a GPU")
    parser.add_argument("--wide", action="store_true", help="400 steps at hidden size 2,048, in place of `small`")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    add_program_option(parser)
    options = parser.parse_args()

    with ThreadPoolExecutor(2) as pool:  # one run starts or saves while the other trains
        each_run = [(seed, repeat) for repeat in range(options.repeats) for seed in range(options.seeds)]
        runs = {name: [pool.submit(bits_per_byte, options, name, *at) for at in each_run] for name in options.variants}
        means: list[float] = []
        for variant, futures in runs.items():
            figures = [future.result() for future in futures]
            means.append(statistics.mean(figures))
            each = " ".join(f"{figure:.4f}" for figure in figures)
            print(f"{variant:12} {each}  mean {means[-1]:.4f}  {means[-1] / means[0] - 1:+.3%}", flush=True)


if __name__ == "__main__":
    main()
