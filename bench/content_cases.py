"""Finds a phrase and its translation in each pair of a test set, with an aligner that shares nothing with Octavo's.

python3 bench/content_cases.py test.en test.de cases.json

Two words are aligned if each is the other's nearest in multilingual BERT's eighth layer (Jalili Sabet et al., 2020).
"""

import argparse
import json
import random
import re
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "google-bert/bert-base-multilingual-cased"
WORD = re.compile(r"\w+(?:['’-]\w+)*")
Span = tuple[int, int]


class Aligner:
    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModel.from_pretrained(MODEL, num_hidden_layers=8).eval()

    @torch.no_grad()
    def vectors(self, text: str) -> torch.Tensor:
        encoded = self.tokenizer(text, return_tensors="pt", return_offsets_mapping=True)
        starts, ends = encoded.pop("offset_mapping")[0].T
        states = self.model(**encoded).last_hidden_state[0]
        words = [states[(starts < word.end()) & (ends > word.start())].mean(0) for word in WORD.finditer(text)]
        return torch.nn.functional.normalize(torch.stack(words), dim=1)

    def links(self, source: str, target: str) -> dict[int, int]:
        likeness = self.vectors(source) @ self.vectors(target).T
        back = likeness.argmax(0).tolist()
        return {word: other for word, other in enumerate(likeness.argmax(1).tolist()) if back[other] == word}


def phrases(source: str, target: str, links: dict[int, int]) -> list[tuple[Span, Span]]:
    """Spans of characters: up to three aligned words, short of the whole sentence.

    A contraction, or an unaligned word beside the translation, would leave the phrase's edge in doubt.
    """
    own, others = list(WORD.finditer(source)), list(WORD.finditer(target))
    found = []
    for first in range(len(own)):
        for end in range(first + 1, min(first + 3, len(own) - (first == 0)) + 1):
            aligned = sorted(links.get(word, -9) for word in range(first, end))
            is_clear = {aligned[0] - 1, aligned[-1] + 1} <= {-1, len(others), *links.values()}
            is_clear &= all(word[0].isalnum() for word in own[first:end])
            if is_clear and aligned[0] >= 0 and aligned[-1] - aligned[0] == end - first - 1:
                translated = (others[aligned[0]].start(), others[aligned[-1]].end())
                found.append(((own[first].start(), own[end - 1].end()), translated))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "target", "out"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    aligner, chance, cases = Aligner(), random.Random(0), []
    for source, target in zip(
        *(file.read_text().splitlines() for file in (options.source, options.target)), strict=True
    ):
        found = phrases(source, target, aligner.links(source, target))
        terms = [(source[slice(*own)], target[slice(*other)]) for own, other in found]
        terms = [term for term in terms if all(side.isalpha() and len(side) > 4 for side in term)]
        if found:
            own, other = chance.choice(found)
            case = {"source": source, "target": target, "span": own, "phrase": target[slice(*other)]}
            cases.append(case | {"term": chance.choice(terms) if terms else None})
    options.out.write_text(json.dumps(cases))


if __name__ == "__main__":
    main()
