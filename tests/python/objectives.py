"""Small jobs for the objectives beyond next tokens."""

import json
import sys
import textwrap

from tuning import Base, write_rows

TEXT = "The miller counted three lanterns by the weir.\nA sailor painted seven kettles at dawn.\n" * 9
ANSWERS = [" three lanterns", " seven kettles at dawn.", " by the weir", " A", " the miller counted seven"]
PROMPTS = ["The miller counted", "A sailor", "The", "A sailor painted seven kettles at"]
EXAMPLES = [{"prompt": prompt, "completion": answer} for prompt in PROMPTS for answer in ANSWERS[:2]]
PAIRS = [
    {"prompt": prompt, "chosen": ANSWERS[index + shift], "rejected": ANSWERS[index - 2]}
    for index, prompt in enumerate(PROMPTS)
    for shift in (0, 1)
]
ASKED = [{"prompt": prompt, "level": index, "reference": " seven kettles"} for index, prompt in enumerate(PROMPTS)]


def base_model(folder, kind="bytes"):
    return Base(kind, TEXT, folder)


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def reward_program(file, body):
    """`body` runs for each `row`, whose number is `count`."""
    start = f"#!{sys.executable}\nimport json, sys, time\nfor count, row in enumerate(map(json.loads, sys.stdin)):\n"
    file.write_text(start + textwrap.indent(body, "    "))
    file.chmod(0o755)
    return file


def flags_for(objective, base, teacher, folder):
    """A job whose every step has all of its rows."""
    rows, more = {
        "lm": (EXAMPLES, ["--batch", 1, "--seq", 256]),
        "distill": (EXAMPLES, ["--teacher", teacher.folder, "--batch", 1, "--seq", 256]),
        "dpo": (PAIRS, ["--batch", 4, "--accumulate", 2, "--seq", 48]),
        "cpo": (PAIRS, ["--batch", 4, "--accumulate", 2, "--seq", 48]),
        "grpo": (ASKED, ["--batch", 2, "--accumulate", 2, "--seq", 32, "--max-tokens", 6, "--samples", 5]),
    }[objective]
    data = write_rows(folder / "rows.jsonl", rows)
    return ["train", "--model", base.folder, "--objective", objective, "--data", data, *more]
