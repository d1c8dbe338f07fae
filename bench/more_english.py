"""Gathers English sentences that a teacher can translate for its student, and prints one on each line.

python3 bench/more_english.py FOLDER TEXT... > more.en

FOLDER has train.en, dev.en and test.en, and a TEXT is a file or a folder of .txt files. A sentence is kept if it is
short and has only words of train.en. Those in FOLDER are left out, whatever their case and punctuation.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

SENTENCE = re.compile(r"[A-Z][A-Za-z' ,.-]*[.?!]")
SENTENCE_START = re.compile(r"""(?<=[.?!])(?<!Mr\.)(?<!Mrs\.)\s+|["“”]""")
WORDS = range(3, 16)


def words_of(sentence: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[a-z']+", sentence.lower()))


def lines_of(path: Path) -> Iterator[str]:
    for file in sorted(path.glob("*.txt")) if path.is_dir() else [path]:
        yield from file.read_text(encoding="utf-8").replace("\u2019", "'").splitlines()


def new_sentences(folder: Path, texts: Sequence[Path]) -> Iterator[str]:
    known = {word for line in lines_of(folder / "train.en") for word in words_of(line)}
    own = [line for part in ("train", "dev", "test") for line in lines_of(folder / f"{part}.en")]
    seen = {words_of(piece) for line in own for piece in (line, *SENTENCE_START.split(line))}
    for line in (line for text in texts for line in lines_of(text)):
        for sentence in map(str.strip, SENTENCE_START.split(line)):
            words = words_of(sentence)
            if SENTENCE.fullmatch(sentence) and len(words) in WORDS and known.issuperset(words) and words not in seen:
                seen.add(words)
                yield sentence


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("texts", type=Path, nargs="+")
    options = parser.parse_args()
    for sentence in new_sentences(options.folder, options.texts):
        print(sentence)


if __name__ == "__main__":
    main()
