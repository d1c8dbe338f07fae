"""A reward program: `octavo train --objective grpo --reward examples/reward.py ...`.

It rewards a translation for the words that it shares with the reference, and for keeping the source's numbers.
To use a learned metric such as COMET, load it once, and call it in `score`.
"""

import json
import re
import sys
from collections import Counter
from typing import Any


def overlap(first: list[str], second: list[str]) -> float:
    shared = Counter(first) & Counter(second)
    return 2 * shared.total() / (len(first) + len(second)) if first or second else 1.0


def score(rows: list[dict[str, Any]]) -> list[float]:
    return [
        overlap(row["completion"].split(), row["reference"].split())
        + overlap(re.findall(r"\d+", row["completion"]), re.findall(r"\d+", row["source"]))
        for row in rows
    ]


def main() -> None:
    rows = []
    for line in sys.stdin:
        rows.append(json.loads(line))
        if rows[-1]["remaining"] > 0:
            continue
        for reward in score(rows):
            print(json.dumps({"reward": reward}))
        sys.stdout.flush()
        rows = []


if __name__ == "__main__":
    main()
