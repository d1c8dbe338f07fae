"""Trains a translator from random weights, and prints its chrF and BLEU as it is served in several ways.

python3 bench/translation_quality.py FOLDER [--precision fp8] [--seed 0] [--beams 4] [--keep RUN]

FOLDER has train.en and test.en, and their translations such as train.de and test.de.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from program import PLAIN_ADAMW, add_program_option, run

MODEL = {"model_type": "llama", "hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 6}
MODEL |= {"num_attention_heads": 8, "vocab_size": 8192, "max_position_embeddings": 512, "rms_norm_eps": 1e-5}
PAIRS_PER_STEP = 256
# One token parts a source from its translation.
DATA = ["--vocab", 8192, "--seq", 128, "--translation-template", r"{source}\n{target}"]
SCHEDULE = [*PLAIN_ADAMW, "--lr", 1e-3, "--warmup", 100]


def files_of(folder: Path, part: str) -> list[object]:
    sides = [file for file in folder.glob(f"{part}.??") if file.suffix != ".en"]
    if len(sides) != 1 or not (folder / f"{part}.en").exists():
        raise SystemExit(f"{folder} needs {part}.en and one translation of it, such as {part}.de")
    return ["--source", folder / f"{part}.en", "--target", sides[0]]


def train(options: argparse.Namespace, scratch: Path, out: Path) -> None:
    (scratch / "config.json").write_text(json.dumps(MODEL))
    command = ["train", "--model", scratch / "config.json", *files_of(options.folder, "train"), *DATA, *SCHEDULE]
    command += ["--epochs", options.epochs, "--precision", options.precision, "--seed", options.seed]
    plan = run(options.program, *command, "--dry-run", "--device", "cpu", "--batch", 1)
    pairs_per_row = plan["data"][0]["examples"] / plan["rows"]
    batch = round(PAIRS_PER_STEP / pairs_per_row)

    start = time.monotonic()
    result = run(options.program, *command, "--batch", batch, "--out", out)
    print(
        f"{result['steps']} steps of {batch} rows ({batch * pairs_per_row:.0f} pairs) in {result['precision']} on "
        f"{result['device']}: loss {result['loss']:.4f}, {time.monotonic() - start:.0f} s",
        flush=True,
    )


def measure(options: argparse.Namespace, model: Path, precision: str, beams: int = 1) -> float:
    start = time.monotonic()
    served = ["--precision", precision, "--cache-precision", precision, "--beams", beams]
    result = run(options.program, "eval", "--model", model, *files_of(options.folder, "test"), *served)
    name = f"{result['precision']}, " + ("greedy" if beams == 1 else f"{beams} beams")
    low, high = result["chrf_interval"]
    print(
        f"{name:13} chrF {result['chrf']:.2f} ({low:.2f} to {high:.2f})  BLEU {result['bleu']:.2f}  "
        f"loss {result['loss']:.4f}  {result['unended']} unended  {time.monotonic() - start:.0f} s",
        flush=True,
    )
    return float(result["chrf"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--precision", choices=["fp8", "bf16"], default="fp8", help="of training")
    parser.add_argument("--epochs", type=float, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--beams", type=int, default=1, help="also measure a search with this many, in FP8")
    parser.add_argument("--keep", type=Path, help="a folder for the run; one that has its model is only measured")
    add_program_option(parser)
    options = parser.parse_args()

    files_of(options.folder, "test")  # before the training, which their lack would waste
    with tempfile.TemporaryDirectory() as scratch:
        out = options.keep or Path(scratch) / "run"
        if not (out / "model").exists():
            train(options, Path(scratch), out)
        bf16, fp8 = (measure(options, out, precision) for precision in ("bf16", "fp8"))
        print(f"FP8 less BF16: {fp8 - bf16:+.2f} chrF", flush=True)
        if options.beams > 1:
            measure(options, out, "fp8", options.beams)


if __name__ == "__main__":
    main()
