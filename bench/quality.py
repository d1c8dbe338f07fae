"""Trains one model on a corpus in several precisions, and compares their validation bits a byte.

python3 bench/quality.py TRAIN VALID [--variants bf16 fp8] [--seeds 3] [--repeats 1] [--seq 512]
                         [--wide | --mixture] [--defaults]
"""

import argparse
import itertools
import json
import statistics
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from program import PLAIN_ADAMW, add_program_option, run

COMMON = "--vocab 8192 --valid-every 100000"
TOKENS_A_STEP = 16384
# Short sums hide the errors of fast accumulation. This model's are up to 16,384 long.
WIDE = {"model_type": "llama", "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 2}
WIDE |= {"num_attention_heads": 16, "num_key_value_heads": 4, "vocab_size": 8192}
# `small`, with as many weights for each token.
MIXTURE = {"model_type": "qwen3_moe", "hidden_size": 512, "num_hidden_layers": 8, "vocab_size": 8192}
MIXTURE |= {"num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 64}
MIXTURE |= {"num_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 384, "norm_topk_prob": True}
VARIANTS = {
    "bf16": "--precision bf16",
    "fp8": "--precision fp8",
    "fp8-moments": "--precision fp8 --moment-precision fp8",
    "current": "--precision fp8 --recipe current",
    "block": "--precision fp8 --recipe block",
    "fast-forward": "--precision fp8 --fast-accumulation forward",
    "fast-off": "--precision fp8 --fast-accumulation off",
    "bf16-swiglu": "--precision fp8 --swiglu-precision bf16",
    "fp8-swiglu": "--precision fp8 --swiglu-precision fp8",
    "bf16-head": "--precision fp8 --head-precision bf16",
    "fp8-head": "--precision fp8 --head-precision fp8",
    "e4m3": "--precision fp8 --fp8-format e4m3",
    "fp8-attention": "--precision fp8 --attention-precision fp8",
    "bf16-attention": "--precision fp8 --attention-precision bf16",
    "careful": "--precision fp8 --fast-accumulation off --swiglu-precision bf16 --head-precision bf16",
}


def model_flags(options: argparse.Namespace, scratch: Path) -> list[object]:
    tuned = [] if options.defaults else [*PLAIN_ADAMW, "--warmup", 100, "--lr", 5e-4 if options.wide else 1e-3]
    length = ["--steps", 400] if options.wide else ["--epochs", options.epochs]
    if not options.wide and not options.mixture:
        return ["--model", "small", *length, *tuned]
    (scratch / "config.json").write_text(json.dumps(WIDE if options.wide else MIXTURE))
    return ["--model", scratch / "config.json", *length, *tuned]


def bits_per_byte(options: argparse.Namespace, variant: str, seed: int, repeat: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        out = (options.keep or Path(scratch)) / f"{variant}-{seed}-{repeat}"
        command = ["train", *model_flags(options, Path(scratch)), *COMMON.split(), *VARIANTS[variant].split()]
        command += ["--seq", options.seq, "--batch", max(TOKENS_A_STEP // options.seq, 1)]
        command += ["--seed", seed, "--data", options.train, "--valid", options.valid, "--out", out]
        return float(run(options.program, *command)["valid_bits_per_byte"])


def gap(figures: list[float], baseline: list[float]) -> str:
    """The mean gap between runs of the same seed, and its standard error."""
    gaps = [figure / base - 1 for figure, base in zip(figures, baseline, strict=True)]
    error = f" ± {statistics.stdev(gaps) / len(gaps) ** 0.5:.3%}" if len(gaps) > 1 else ""
    return f"{statistics.mean(gaps):+.3%}{error}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=1, help="runs of each seed, which differ on a GPU")
    parser.add_argument("--seq", type=int, default=512, help="tokens in a row")
    parser.add_argument("--epochs", type=float, default=2, help="of `small`")
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--wide", action="store_true", help="400 steps at hidden size 2,048, in place of `small`")
    model.add_argument("--mixture", action="store_true", help="`small` with 4 of 16 experts in place of each MLP")
    parser.add_argument("--defaults", action="store_true", help="Octavo's own optimizer and schedule, and not AdamW's")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    add_program_option(parser)
    options = parser.parse_args()

    with ThreadPoolExecutor(3) as pool:  # runs start and save while another trains
        runs: dict[str, list[Future[float]]] = {variant: [] for variant in options.variants}
        for repeat, seed, variant in itertools.product(range(options.repeats), range(options.seeds), runs):
            runs[variant].append(pool.submit(bits_per_byte, options, variant, seed, repeat))
        figures = {variant: [future.result() for future in futures] for variant, futures in runs.items()}
    baseline = figures[options.variants[0]]
    for variant, own in figures.items():
        each = " ".join(f"{figure:.4f}" for figure in own)
        print(
            f"{variant:14} {each}  mean {statistics.mean(own):.4f}  {gap(own, baseline) if own is not baseline else ''}"
        )


if __name__ == "__main__":
    main()
