"""Measures how well an English-German translator keeps tags, terms and formality, and what noisy data costs it.

python3 bench/content_quality.py content MODEL cases.json      # from content_cases.py
python3 bench/content_quality.py formality DATA [TRAIN FLAG...]
python3 bench/content_quality.py noise DATA [TRAIN FLAG...]
python3 bench/content_quality.py reward MODEL cases.json cases-of-dev.json [TRAIN FLAG...]

DATA is a folder with train.en, train.de, test.en and test.de. It needs the package octavo.
"""

import argparse
import functools
import html
import json
import random
import re
import statistics
import timeit
from pathlib import Path
from typing import Any

import octavo
from program import add_program_option, run

Case = dict[str, Any]
Pair = tuple[str, str]
FAMILIAR = re.compile(r"\b(du|dich|dir|dein\w{0,2})\b", re.IGNORECASE)
POLITE = re.compile(r"(?<=[\w,] )(Sie|Ihnen|Ihr\w{0,2})\b")


def pairs_of(folder: Path, split: str) -> list[Pair]:
    return list(zip(*((folder / f"{split}.{side}").read_text().splitlines() for side in ("en", "de")), strict=True))


def formality_of(german: str) -> str | None:
    familiar, polite = bool(FAMILIAR.search(german)), bool(POLITE.search(german))
    return None if familiar == polite else "less" if familiar else "more"


def tagged(case: Case) -> str:
    first, end = case["span"]
    parts = (
        html.escape(part, False) for part in (case["source"][:first], case["source"][first:end], case["source"][end:])
    )
    return "{}<b>{}</b>{}".format(*parts)


def with_noise(pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The pairs with 30% of them spoilt, and the others alone."""
    chance = random.Random(0)
    noisy, clean = [], []
    for english, german in pairs:
        if chance.random() >= 0.3:
            clean.append((english, german))
            noisy.append((english, german))
            continue
        spoilt = [
            chance.choice(pairs[:100]),
            (english, english),
            (german, english),
            (english, chance.choice(pairs)[0]),
            (english, f"„{german}“".encode().decode("windows-1252", "replace")),
            (english, " ".join(other for _, other in chance.sample(pairs, 5))),
        ]
        noisy.append(chance.choice(spoilt))
    return noisy, clean


def translated(model: octavo.Model, sources: list[str], **options: Any) -> list[str]:
    """A translation that fails is scored as it stands."""
    try:
        return [one.text for one in model.translate_batch(sources, **options)]
    except octavo.TranslationError as error:
        return [one.text for one in error.translations]


def timed(model: octavo.Model, sources: list[str], **options: Any) -> tuple[list[str], float]:
    """The translations, which warm up too, and the median seconds of five more passes."""
    again = functools.partial(translated, model, sources, **options)
    return again(), statistics.median(timeit.repeat(again, number=1, repeat=5))


class Bench:
    def __init__(self, options: argparse.Namespace, train_flags: list[str]) -> None:
        self.program, self.keep, self.train_flags = options.program, Path(options.keep), train_flags
        self.keep.mkdir(parents=True, exist_ok=True)

    def chrf(self, translations: list[str], references: list[str]) -> float:
        for name, lines in (("hypotheses", translations), ("references", references)):
            (self.keep / name).write_text("".join(line + "\n" for line in lines))
        scores = run(self.program, "score", "--hyp", self.keep / "hypotheses", "--ref", self.keep / "references")
        return float(scores["chrf"])

    def train(self, name: str, rows: list[Case], *flags: object) -> Path:
        data, out = self.keep / f"{name}.jsonl", self.keep / name
        data.write_text("".join(json.dumps(row | {"from": "en", "to": "de"}) + "\n" for row in rows))
        run(self.program, "train", "--data", data, "--out", out, "--resume", *flags, *self.train_flags)
        return out

    def content(self, folder: Path, cases: list[Case]) -> None:
        sources, references = [case["source"] for case in cases], [case["target"] for case in cases]
        with_tags = list(map(tagged, cases))
        with octavo.Model(folder, flags={"share-prefixes": "off"}) as model:
            plain, plain_seconds = timed(model, sources)
            escaped, tagged_seconds = timed(model, with_tags, tag_handling="html")
            marked, speed = list(map(html.unescape, escaped)), plain_seconds / tagged_seconds
            termed = [index for index, case in enumerate(cases) if case["term"]]
            guided = [translated(model, [sources[index]], glossary=dict([cases[index]["term"]]))[0] for index in termed]
        bare = [re.sub("</?b>", "", text) for text in marked]
        # Only where the translation has the reference's phrase is it known which words are the right ones.
        right = [
            f"<b>{case['phrase']}</b>" in text
            for case, text, words in zip(cases, marked, bare, strict=True)
            if re.search(rf"\b{re.escape(case['phrase'])}\b", words)
        ]
        print(f"tags: {statistics.mean(right):.1%} right, of {len(right):,}; {speed:.2f} of plain text's speed")
        print(f"chrF: {self.chrf(plain, references):.2f} plain, {self.chrf(bare, references):.2f} with tags")
        used = [cases[index]["term"][1].lower() in text.lower() for index, text in zip(termed, guided, strict=True)]
        own = [references[index] for index in termed]
        before, after = self.chrf([plain[index] for index in termed], own), self.chrf(guided, own)
        print(f"terms: {statistics.mean(used):.1%} used, of {len(used):,}; chrF {before:.2f} to {after:.2f}")

    def formality(self, data: Path) -> None:
        rows: list[Case] = [
            {"source": en, "target": de, "formality": formality_of(de)} for en, de in pairs_of(data, "train")
        ]
        sources = [english for english, german in pairs_of(data, "test") if formality_of(german)]
        with octavo.Model(self.train("formality", rows)) as model:
            for asked in ("more", "less"):
                got = list(map(formality_of, translated(model, sources, formality=asked)))
                either = len(got) - got.count(None)
                print(f"{asked}: {got.count(asked) / either:.1%} of the {either} that have either, of {len(got)}")

    def noise(self, data: Path) -> None:
        noisy, clean = with_noise(pairs_of(data, "train"))
        sources, references = map(list, zip(*pairs_of(data, "test"), strict=True))
        for name, pairs, flags in (("clean", clean, []), ("cleaned", noisy, []), ("noisy", noisy, ["--keep-noisy"])):
            with octavo.Model(self.train(name, [{"source": en, "target": de} for en, de in pairs], *flags)) as model:
                print(f"{name}: chrF {self.chrf(translated(model, sources), references):.2f}")

    def reward(self, folder: Path, cases: list[Case], prompts: list[Case]) -> None:
        rows = [
            {"source": html.unescape(tagged(case)), "terms": dict(filter(None, [case["term"]]))} for case in prompts
        ]
        for model in (folder, self.train("kept", rows, "--model", folder, "--objective", "grpo", "--reward", "kept")):
            self.content(model, cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("part", choices=["content", "formality", "noise", "reward"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, default=Path("runs/content"), help="where the runs go")
    add_program_option(parser)
    options, train_flags = parser.parse_known_args()
    first, *cases = options.paths
    getattr(Bench(options, train_flags), options.part)(first, *(json.loads(file.read_text()) for file in cases))


if __name__ == "__main__":
    main()
