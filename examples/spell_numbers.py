"""Teaches a small model to spell out numbers, and tests it on numbers that it has never seen.

    python3 examples/spell_numbers.py [flags of `octavo train`]

The text is lines such as `4 2 7 = four hundred twenty-seven`.
"""

import os
import random
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from octavo_program import ask, command_line, short, train, unused_folder, with_defaults

LIMIT = 10_000
HELD_OUT = 100
SHOWN = 5
SETTINGS = {"--model": "tiny", "--vocab": 512, "--batch": 8, "--seq": 64, "--steps": 900, "--lr": 0.002}

SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")


def spell(number: int) -> str:
    if number < 20:
        return SMALL[number]
    if number < 100:
        tens, rest = divmod(number, 10)
        return TENS[tens - 2] + (f"-{spell(rest)}" if rest else "")
    unit, name = (100, "hundred") if number < 1000 else (1000, "thousand")
    count, rest = divmod(number, unit)
    return f"{spell(count)} {name}" + (f" {spell(rest)}" if rest else "")


def question(number: int) -> str:
    return " ".join(str(number)) + " ="


def lines(numbers: Iterable[int]) -> str:
    return "".join(f"{question(number)} {spell(number)}\n" for number in numbers)


def split() -> tuple[list[int], list[int]]:
    """The numbers to train on, and those held out.

    Only numbers of full length are held out, since a shorter one is also the end of longer ones.
    """
    rng = random.Random(0)
    held_out = rng.sample(range(LIMIT // 10, LIMIT), HELD_OUT)
    training = sorted(set(range(LIMIT)) - set(held_out))
    rng.shuffle(training)
    return training, held_out


def write_once(path: Path, text: str) -> Path:
    """Leaves a file alone if it already has the text, as another run may be reading it."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return path


def generate_flags(run: Path, number: int) -> list[str]:
    return ["generate", "--model", short(run), "--prompt", question(number), "--temperature", "0"]


def answer(run: Path, number: int) -> str:
    # A GPU takes longer to start than one core takes to answer.
    result = ask(*generate_flags(run, number), "--stop", "\n", "--max-tokens", "16", "--device", "cpu", threads=1)
    return str(result["text"]).strip()


def report(run: Path, held_out: Sequence[int]) -> None:
    print("\nThe model's answers for numbers that it has never seen:", flush=True)
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
        answers = dict(zip(held_out, pool.map(lambda number: answer(run, number), held_out), strict=True))
    wrong = [number for number, words in answers.items() if words != spell(number)]
    for number in dict.fromkeys([*held_out[:SHOWN], *wrong[:SHOWN]]):
        print(f"  {question(number)} {answers[number]}" + ("  (wrong)" if number in wrong else ""))
    correct = len(held_out) - len(wrong)
    print(f"Correct: {correct} of {len(held_out)} unseen numbers ({correct / len(held_out):.0%}).")


def main(flags: Sequence[str]) -> None:
    training, held_out = split()
    print(f"\nTraining on {len(training):,} lines such as `{lines([427]).strip()}`, with {HELD_OUT} others held out.")
    out = unused_folder("numbers")
    text_folder = out.with_name("numbers-text")
    places = {
        "--data": short(write_once(text_folder / "train.txt", lines(training))),
        "--valid": short(write_once(text_folder / "held-out.txt", lines(held_out))),
        "--out": short(out),
    }
    run = train(with_defaults(flags, SETTINGS | places))
    report(run, held_out)
    print(f"\nAsk it yourself:\n  {command_line(*generate_flags(run, held_out[SHOWN]))} --stop $'\\n'")
    print("Or train on your own text:\n  ./quickstart PATH")


if __name__ == "__main__":
    main(sys.argv[1:])
