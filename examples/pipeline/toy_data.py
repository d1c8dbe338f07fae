"""Writes the data of toy.toml: sentences of a small made-up grammar, in English and German."""

import argparse
import itertools
import random
from pathlib import Path

WHO = {"The miller": "der Müller", "A sailor": "ein Matrose", "Her cousin": "ihr Vetter", "The heron": "der Reiher"}
DID = {"counted": "zählte", "carried": "trug", "painted": "malte", "forgot": "vergaß", "sold": "verkaufte"}
COUNTS = {"two": "zwei", "three": "drei", "seven": "sieben", "twelve": "zwölf", "forty": "vierzig"}
THINGS = {"lanterns": "Laternen", "pears": "Birnen", "ropes": "Seile", "letters": "Briefe", "kettles": "Kessel"}
WHEN = {"today": "Heute", "yesterday": "Gestern", "at dawn": "Bei Tagesanbruch", "in the rain": "Im Regen"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("runs/toy-data"))
    folder = parser.parse_args().folder
    pairs = [
        (f"{who} {did} {count} {thing} {when}.", f"{WHEN[when]} {DID[did]} {WHO[who]} {COUNTS[count]} {THINGS[thing]}.")
        for who, did, count, thing, when in itertools.product(WHO, DID, COUNTS, THINGS, WHEN)
    ]
    random.Random(0).shuffle(pairs)
    folder.mkdir(parents=True, exist_ok=True)
    for part, some in (("test", pairs[:100]), ("dev", pairs[100:150]), ("train", pairs[150:])):
        for suffix, lines in zip(("en", "de"), zip(*some, strict=True), strict=True):
            (folder / f"{part}.{suffix}").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / "text.txt").write_text("".join(f"{side}\n" for pair in pairs[150:] for side in pair), encoding="utf-8")


if __name__ == "__main__":
    main()
