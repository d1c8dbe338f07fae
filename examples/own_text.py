"""Trains a first model on your own text, with settings that fit its size and finish within minutes.

python3 examples/own_text.py PATH... [flags of `octavo train`]
"""

import itertools
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from octavo_program import ask, command_line, short, train, unused_folder, value_of, with_defaults

TEXT_SUFFIXES = {"", ".txt", ".text", ".md", ".markdown", ".rst"}
ENOUGH_BYTES = 1 << 30  # more text than this changes no setting
BYTES_PER_TOKEN = 3
PASSES = 4
FEWEST_STEPS = 100


def text_bytes(paths: Sequence[str]) -> int:
    """Roughly how much text `octavo train` will find."""
    total = sum(Path(path).stat().st_size for path in paths if Path(path).is_file())
    for folder, subfolders, names in itertools.chain.from_iterable(os.walk(path) for path in paths):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        files = (Path(folder, name) for name in names if not name.startswith("."))
        total += sum(file.stat().st_size for file in files if file.suffix.lower() in TEXT_SUFFIXES and file.is_file())
        if total > ENOUGH_BYTES:
            break
    return total


def clamp(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))


def settings_for(size: int, gpu: bool) -> dict[str, object]:
    """Flags for `size` bytes of text."""
    if gpu and size >= 4 << 20:
        model, vocabulary, batch, sequence, rate, most_steps = "small", 8192, 32, 512, 0.001, 2000
    else:
        model, vocabulary, batch, sequence, rate, most_steps = "tiny", 2048, 16, 128, 0.003, 2000 if gpu else 400
    sequence = clamp(size // 32, 4, sequence)
    steps = PASSES * size // (BYTES_PER_TOKEN * batch * sequence)
    return {
        "--model": model,
        "--vocab": min(257 + size // 200, vocabulary),  # a short text has few words that repeat
        "--batch": batch,
        "--seq": sequence,
        "--steps": clamp(steps, FEWEST_STEPS, most_steps),
        "--lr": rate,
    }


def uses_gpu(flags: Sequence[str]) -> bool:
    if value_of("--device", flags) == "cpu":
        return False
    return any(device["device"] == "cuda" and device["available"] for device in ask("info")["devices"])


def choose_settings(paths: Sequence[str], flags: Sequence[str]) -> dict[str, object]:
    if value_of("--config", flags) is not None:
        return {}  # these flags would win over the file's
    settings = settings_for(text_bytes(paths), uses_gpu(flags))
    if (model := value_of("--model", flags)) is not None:
        del settings["--lr"]  # the program knows the rate for another model
        if Path(model).is_dir():
            del settings["--vocab"]  # a trained model brings its tokenizer
    return settings


def main(arguments: Sequence[str]) -> None:
    paths = list(itertools.takewhile(lambda argument: not argument.startswith("-"), arguments))
    flags = arguments[len(paths) :]
    if not paths:
        sys.exit(__doc__)
    settings = choose_settings(paths, flags) | {"--out": short(unused_folder("text"))}
    run = train(["--data", *paths, *with_defaults(flags, settings)])

    generate = ["generate", "--model", short(run), "--temperature", "0.8", "--max-tokens", "100"]
    sample = ask(*generate, "--device", value_of("--device", flags) or "auto")["text"]
    print(f"\nA sample:\n\n{sample.strip()}\n")
    steps = len((run / "metrics.jsonl").read_text().splitlines())
    print(f"Continue a text of your own:\n  {command_line(*generate, '--prompt', 'The')}")
    print(f"Train for longer:\n  {command_line('train', '--out', short(run), '--resume', '--steps', str(4 * steps))}")
    print(f"See the larger models and all other settings:\n  {command_line('train', '--help')}")


if __name__ == "__main__":
    main(sys.argv[1:])
