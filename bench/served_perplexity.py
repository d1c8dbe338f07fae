"""Measures the perplexity that published models lose when the engine serves them in FP8.

python3 bench/served_perplexity.py TEXTS MODEL... [--device cpu] [--all-fp8]

TEXTS is a folder of long texts. Passages are taken at even distances from each, and scored one by one.
"""

import argparse
import math
import statistics
from pathlib import Path

from program import add_program_option, run

CHARACTERS = 3000  # within GPT-2's context


def passages_of(folder: Path, each: int) -> list[str]:
    texts = [file.read_text(encoding="utf-8") for file in sorted(folder.iterdir())]
    return [text[len(text) * (n + 1) // (each + 1) :][:CHARACTERS] for text in texts for n in range(each)]


def log_probabilities(options: argparse.Namespace, model: str, *flags: str) -> list[float]:
    command = ["generate", "--model", model, "--prompt-logprobs", "--max-tokens", 1, "--device", options.device, *flags]
    passages = passages_of(options.texts, options.passages)
    return [one for text in passages for one in run(options.program, *command, f"--prompt={text}")["prompt_logprobs"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--passages", type=int, default=3, help="from each text")
    parser.add_argument("--all-fp8", action="store_true", help="also with no layer kept in BF16")
    add_program_option(parser)
    options = parser.parse_args()
    for model in options.models:
        bf16 = log_probabilities(options, model, "--precision", "bf16")
        print(f"{model}: {math.exp(-statistics.mean(bf16)):.2f} in BF16, on {len(bf16):,} tokens", flush=True)
        for flags in [[], ["--all-fp8"]][: 1 + options.all_fp8]:
            fp8 = log_probabilities(options, model, "--precision", "fp8", *flags)
            gaps = [exact - rounded for exact, rounded in zip(bf16, fp8, strict=True)]
            error = statistics.stdev(gaps) / math.sqrt(len(gaps))
            print(f"  FP8 {' '.join(flags):10} {math.expm1(statistics.mean(gaps)):+.2%} ± {error:.2%}", flush=True)


if __name__ == "__main__":
    main()
