"""Trains a translator with no flags, and prints its minutes and its chrF with 4 beams.

python3 bench/default_translator.py FOLDER [--pairs N] [--tuned='--vocab 2048 --dropout 0.15' ...]

FOLDER is as for translation_quality.py, and has dev.en and its translation too. Each --tuned trains another translator,
with those flags. The best of those on dev is then compared with the default one on test.
"""

import argparse
import random
import shlex
import tempfile
import time
from pathlib import Path

from program import add_program_option, run
from translation_quality import files_of


def sample_pairs(folder: Path, count: int, out: Path) -> Path:
    for side in files_of(folder, "train")[1::2]:
        lines = Path(str(side)).read_bytes().splitlines(keepends=True)
        kept = sorted(random.Random(0).sample(range(len(lines)), count))
        (out / Path(str(side)).name).write_bytes(b"".join(lines[index] for index in kept))
    return out


def chrf_on(options: argparse.Namespace, part: str, model: Path) -> float:
    return float(run(options.program, "eval", "--model", model, *files_of(options.folder, part), "--beams", 4)["chrf"])


def train(options: argparse.Namespace, data: Path, flags: str, out: Path) -> tuple[float, Path]:
    """The translator's chrF on dev, and its run."""
    start = time.monotonic()
    run(options.program, "train", *files_of(data, "train"), *shlex.split(flags), "--out", out)
    minutes = (time.monotonic() - start) / 60
    chrf = chrf_on(options, "dev", out)
    print(f"{flags or 'no flags'}: {minutes:.1f} minutes, chrF {chrf:.2f} on dev", flush=True)
    return chrf, out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, help="train on so many, chosen at random")
    parser.add_argument("--tuned", action="append", default=[], metavar="FLAGS")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    add_program_option(parser)
    options = parser.parse_args()

    for part in ("dev", "test"):
        files_of(options.folder, part)  # before the training, which their lack would waste
    with tempfile.TemporaryDirectory() as scratch:
        runs = options.keep or Path(scratch)
        runs.mkdir(parents=True, exist_ok=True)
        data = sample_pairs(options.folder, options.pairs, runs) if options.pairs else options.folder
        _, default = train(options, data, "", runs / "default")
        chrf = chrf_on(options, "test", default)
        print(f"no flags: chrF {chrf:.2f} on test", flush=True)
        tuned = [train(options, data, flags, runs / f"tuned-{index}") for index, flags in enumerate(options.tuned, 1)]
        if tuned:
            best = chrf_on(options, "test", max(tuned)[1])
            print(f"the best tuned one: chrF {best:.2f} on test, a gain of {best - chrf:+.2f}")


if __name__ == "__main__":
    main()
