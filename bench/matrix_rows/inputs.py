"""The models and the synthetic data that rows read. Equal inputs are one file or folder."""

import functools
import hashlib
import itertools
import json
import random
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from model_shapes import Shape
from random_model import COUNTED, words_of, write_model, write_text_files, write_translator


class Input(ABC):
    suffix = ""

    @property
    def name(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:12] + self.suffix

    @abstractmethod
    def write(self, path: Path) -> None: ...


@dataclass(frozen=True)
class Model(Input):
    shape: Shape

    def write(self, path: Path) -> None:
        write_model(self.shape, path)


class ModelWithoutWeights(Model):
    def write(self, path: Path) -> None:
        write_text_files(self.shape, path)


class Translator(Model):
    def write(self, path: Path) -> None:
        write_translator(self.shape, path)


class Writer:
    """Makes text of which each word is a token. As in a language, a word's frequency is inverse to its rank."""

    def __init__(self, vocabulary: int) -> None:
        self.rng, self.words = random.Random(0), words_of(vocabulary)
        self.totals = list(itertools.accumulate(1 / rank for rank in range(1, len(self.words) + 1)))

    def text(self, tokens: int) -> str:
        return "".join(f" {word}" for word in self.rng.choices(self.words, cum_weights=self.totals, k=tokens))

    def sentences(self, count: int, mean: int) -> list[str]:
        """Each of which a Translator answers with as many tokens as it has."""
        lengths = (self.rng.randint(mean // 2 + 1, min(mean + (mean - 1) // 2, COUNTED)) for _ in range(count))
        return [f"{self.text(length - 1)} {self.words[-length]}".lstrip() for length in lengths]


@dataclass(frozen=True)
class Text(Input):
    vocabulary: int
    tokens: int
    suffix = ".txt"

    def write(self, path: Path) -> None:
        writer = Writer(self.vocabulary)
        path.write_text("\n".join(writer.text(256) for _ in range(self.tokens // 256)))


@dataclass(frozen=True)
class Lengths:
    """Of a set of examples, in tokens. They are log-normal about these medians."""

    prompt: int
    answer: int
    longest: int
    count: int

    @functools.cached_property
    def all(self) -> list[tuple[int, int]]:
        """The prompt's and the answer's."""
        rng, medians = random.Random(0), itertools.cycle([self.prompt, self.answer])
        scattered = (round(median * rng.lognormvariate(0, 0.6)) or 1 for median in medians)
        fitting = (pair for pair in zip(scattered, scattered, strict=True) if sum(pair) <= self.longest)
        return list(itertools.islice(fitting, self.count))

    @property
    def tokens(self) -> int:
        return sum(map(sum, self.all))

    @property
    def typical(self) -> float:
        """The length of the example that a token is in, on average. Rows of it need as much attention."""
        return sum(sum(pair) ** 2 for pair in self.all) / self.tokens

    @property
    def trained(self) -> float:
        """The share of tokens that predict an answer's token or its end."""
        return sum(answer + 1 for _, answer in self.all) / self.tokens


@dataclass(frozen=True)
class Examples(Input):
    vocabulary: int
    lengths: Lengths
    answers: tuple[str, ...] = ("completion",)  # the fields beside the prompt
    suffix = ".jsonl"

    def write(self, path: Path) -> None:
        writer = Writer(self.vocabulary)
        with path.open("w") as file:
            for prompt, answer in self.lengths.all:
                sizes = {"prompt": prompt} | dict.fromkeys(self.answers, answer)
                print(json.dumps({field: writer.text(size) for field, size in sizes.items()}), file=file)
