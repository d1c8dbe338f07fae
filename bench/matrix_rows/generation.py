"""The rows of the inference engine, through each of its fronts, beside transformers' generate."""

import itertools
import json
import os
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

from http_clients import Load, run_load
from http_load import summarize
from program import serving

from .inputs import Input, Model, Translator, Writer
from .limits import Work, generation_work
from .row import Figures, Row, Setting, Timing, steady_rate

MOST_SEQUENCES = 2048  # that the engine runs at once, by default
PEER_BATCH = 512  # at most; its KV cache is not paged
FRAME = 3  # a Translator's tokens before the source
TEXTS_IN_A_REQUEST = 50


@dataclass(frozen=True)
class Generation(Row):
    """Its figures count output tokens."""

    requests: int  # queued at once
    output: int = 128
    beams: int = 1
    peer_name = "generate"
    peer_decoding: ClassVar[dict[str, object]] = {}

    @property
    def prompt(self) -> int:
        return self.output

    def describe(self) -> str:
        return f"{self.requests:,} × {self.prompt} in, {self.output} out"

    def shrunk(self) -> Self:
        return replace(self, shape=self.shape.shrunk(), requests=min(self.requests, 6), output=8)

    def work(self) -> list[Work]:
        concurrency = min(self.requests, MOST_SEQUENCES // self.beams)
        return [generation_work(self.shape, self.prompt, self.output, concurrency, self.beams)]

    def inputs(self) -> list[Input]:
        return [Model(self.shape)]

    def model_flags(self, setting: Setting) -> list[object]:
        return ["--model", setting.path(self.inputs()[0]), "--device", setting.device]

    def peer(self, setting: Setting) -> Timing:
        from .hugging_face import generate_timing

        batch, decoding = min(self.requests, PEER_BATCH), self.peer_decoding | {"num_beams": self.beams}
        return generate_timing(setting, self.shape, batch, self.prompt, self.output, decoding)


class Completions(Generation):
    """OpenAI's route, streamed and greedy."""

    def octavo(self, setting: Setting) -> Timing:
        def measure() -> Figures:
            processes = max(1, min(8, (os.cpu_count() or 1) // 2, self.requests))
            with serving(setting.program, *self.model_flags(setting)) as url:
                load = Load(url, self.prompt, self.output, self.requests, self.requests, processes)
                run_load(replace(load, output=8))
                figures = summarize(run_load(replace(load, requests=max(self.requests, 4))))
            return {"tokens_per_second": figures.pop("output_tokens_per_second")} | figures

        return measure


class PythonGeneration(Generation):
    """`octavo.Model` at its default temperature. A single request is streamed."""

    peer_decoding: ClassVar[dict[str, object]] = {"do_sample": True, "temperature": 0.7, "top_k": None}

    def octavo(self, setting: Setting) -> Timing:
        import octavo

        writer = Writer(self.shape.vocabulary)
        prompts = [writer.text(self.prompt - 1) for _ in range(self.requests)]
        openings = itertools.cycle(writer.words)  # a new one each time, or the prefix cache would answer

        def generate(model: octavo.Model) -> int:
            opening = f" {next(openings)}"
            on_chunk = (lambda _chunk: None) if self.requests == 1 else None
            answers = model.generate_batch(
                [opening + one for one in prompts], max_tokens=self.output, on_chunk=on_chunk
            )
            return sum(len(answer.ids) for answer in answers)

        def measure() -> Figures:
            with octavo.Model(setting.path(self.inputs()[0]), device=setting.device) as model:
                return steady_rate(partial(generate, model), setting.seconds)

        return measure


@dataclass(frozen=True)
class Translation(Generation):
    output: int = 20  # on average

    @property
    def prompt(self) -> int:
        return self.output + FRAME

    def describe(self) -> str:
        return f"{self.requests:,} sentences of {self.output}" + (f", {self.beams} beams" if self.beams > 1 else "")

    def inputs(self) -> list[Input]:
        return [Translator(self.shape)]

    def two_sets(self) -> tuple[list[str], list[str]]:
        """Of sentences: a few to warm up with, and those to time. No sentence comes twice, for the prefix cache."""
        writer = Writer(self.shape.vocabulary)
        return writer.sentences(self.requests // 8 + 1, self.output), writer.sentences(self.requests, self.output)


def translation_figures(sources: list[str], translations: list[str], seconds: float) -> Figures:
    tokens = [len(translation.split()) + 1 for translation in translations]
    if tokens != [len(source.split()) for source in sources]:
        raise RuntimeError("the translations do not have their sources' lengths")
    return {"tokens_per_second": sum(tokens) / seconds, "sentences_per_second": len(sources) / seconds}


class TranslatedFile(Translation):
    """`octavo translate`, from when it has loaded the model until it has written the last line."""

    def octavo(self, setting: Setting) -> Timing:
        sources, path = self.two_sets()[1], setting.folder / f"sources-{os.getpid()}.txt"
        path.write_text("\n".join(sources) + "\n")
        command = [setting.program, "translate", *self.model_flags(setting), "--beams", self.beams]

        def measure() -> Figures:
            pipe = subprocess.PIPE
            with (
                path.open() as file,
                subprocess.Popen(list(map(str, command)), stdin=file, stdout=pipe, stderr=pipe, text=True) as run,
                ThreadPoolExecutor(1) as pool,
            ):
                assert run.stdout is not None
                assert run.stderr is not None
                for note in run.stderr:
                    sys.stderr.write(note)
                    if note.startswith("Translating from"):
                        break
                start = time.perf_counter()
                pool.submit(sys.stderr.writelines, run.stderr)
                lines = [run.stdout.readline() for _ in sources]
                seconds = time.perf_counter() - start
            return translation_figures(sources, lines, seconds)

        return measure


class TranslationRequests(Translation):
    """DeepL's route, with enough clients to fill the engine."""

    def octavo(self, setting: Setting) -> Timing:
        warm_up, sources = self.two_sets()

        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # which may load every certificate

        def post(url: str, texts: list[str]) -> list[str]:
            body = json.dumps({"text": texts, "source_lang": "EN", "target_lang": "DE"}).encode()
            request = urllib.request.Request(f"{url}/v2/translate", body, {"Content-Type": "application/json"})
            with opener.open(request) as answer:
                return [translation["text"] for translation in json.load(answer)["translations"]]

        def translate(url: str, texts: list[str]) -> list[str]:
            parts = [texts[first : first + TEXTS_IN_A_REQUEST] for first in range(0, len(texts), TEXTS_IN_A_REQUEST)]
            with ThreadPoolExecutor(3 * MOST_SEQUENCES // 2 // TEXTS_IN_A_REQUEST) as clients:
                return [text for answer in clients.map(partial(post, url), parts) for text in answer]

        def measure() -> Figures:
            with serving(setting.program, *self.model_flags(setting), "--beams", self.beams) as url:
                translate(url, warm_up)
                start = time.perf_counter()
                return translation_figures(sources, translate(url, sources), time.perf_counter() - start)

        return measure


class PythonTranslation(Translation):
    def octavo(self, setting: Setting) -> Timing:
        import octavo

        warm_up, sources = self.two_sets()

        def measure() -> Figures:
            with octavo.Model(setting.path(self.inputs()[0]), device=setting.device) as model:
                model.translate_batch(warm_up, beams=self.beams)
                start = time.perf_counter()
                translations = [result.text for result in model.translate_batch(sources, beams=self.beams)]
                return translation_figures(sources, translations, time.perf_counter() - start)

        return measure
