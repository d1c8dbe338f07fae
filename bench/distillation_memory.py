"""Prints the memory that distillation takes beyond the student's training and the teacher's weights.

python3 bench/distillation_memory.py TEACHER TEXT [--student llama-1b] [--batch 4] [--seq 2048]

bench/random_model.py writes a TEACHER with a vocabulary of 128,256. What is left includes its forward pass.
"""

import argparse
import tempfile
from pathlib import Path

from program import PLAIN_ADAMW, add_program_option, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teacher", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--student", default="llama-1b")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--seq", type=int, default=2048)
    add_program_option(parser)
    options = parser.parse_args()

    def peak(*flags: object) -> float:
        command = ["train", "--model", options.student, "--data", options.text, "--steps", 2, *PLAIN_ADAMW]
        with tempfile.TemporaryDirectory() as out:
            result = run(
                options.program, *command, "--batch", options.batch, "--seq", options.seq, *flags, "--out", out
            )
        print(f"{flags[0]}: peak {result['peak_gib']:.2f} GiB on {result['device']}", flush=True)
        return float(result["peak_gib"])

    added = peak("--objective=distill", "--teacher", options.teacher) - peak(
        "--objective=lm", "--tokenizer", options.teacher
    )
    least = ["--data", options.text, "--batch", 1, "--seq", 16, "--dry-run"]
    weights = run(options.program, "eval", "--model", options.teacher, *least)["planned_gib"]
    print(f"the teacher adds {added:.2f} GiB: {weights:.2f} of weights, and {added - weights:.2f} more")


if __name__ == "__main__":
    main()
