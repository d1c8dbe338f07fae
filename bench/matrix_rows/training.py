"""The rows of `octavo train`, beside compiled PyTorch."""

import json
import subprocess
import tempfile
import time
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from model_shapes import Shape
from program import follow_lines
from training_step import Step

from .inputs import Examples, Input, Lengths, Model, ModelWithoutWeights, Text
from .limits import Work, forward_work, generation_work, training_work, update_work
from .row import Figures, Row, Setting, Timing

STEPS = 2000  # planned, of which the first few run
WARM_UP_STEPS = 2  # the guard inspects the first, which also holds up the second
FEWEST_STEPS = 2
DEFAULT_BATCH, DEFAULT_LENGTH = 8, 1024  # of a trained model
TINY_LENGTHS = Lengths(8, 12, 48, 64)


def summarize_steps(steps: list[dict[str, Any]]) -> Figures:
    """From lines of metrics.jsonl. A step's time runs from the end of the one before it, so it includes any stall."""
    if any(step.get("skipped") for step in steps):
        raise RuntimeError("a step was not finite, so its time would mean nothing")
    times = [step["tokens"] / step["tokens_per_second"] for step in steps]
    return {
        "tokens_per_second": sum(step["tokens"] for step in steps) / sum(times),
        "tflops": sum(step["tflops"] * seconds for step, seconds in zip(steps, times, strict=True)) / sum(times),
        "step_ms": 1e3 * sum(times) / len(steps),
        "steps": len(steps),
    }


def time_training(setting: Setting, flags: list[object]) -> Figures:
    """The run is killed once it has shown its speed, which spares it a checkpoint."""
    with tempfile.TemporaryDirectory(dir=setting.folder) as scratch:
        out, start = Path(scratch) / "run", time.perf_counter()
        command = [setting.program, "train", *flags, "--steps", STEPS, "--device", setting.device, "--out", out]
        command += ["--optimizer", "adamw", "--schedule", "cosine", "--valid-split", 0]  # the peers' work, and no more
        with subprocess.Popen([*map(str, command), "--cache", scratch]) as run:
            try:
                steps, started = [], 0.0
                for line in follow_lines(out / "metrics.jsonl", lambda: run.poll() is None):
                    steps.append(json.loads(line))
                    started = started or time.perf_counter()
                    if len(steps) < WARM_UP_STEPS + FEWEST_STEPS:
                        continue
                    figures = summarize_steps(steps[WARM_UP_STEPS:])
                    if figures["step_ms"] * figures["steps"] >= 1e3 * setting.seconds or len(steps) == STEPS:
                        return figures | {"start_seconds": started - start}
            finally:
                run.kill()
    raise RuntimeError(f"train exited with status {run.returncode}")


class Training(Row):
    trains = True
    peer_name: ClassVar[str | None] = "PyTorch"

    @abstractmethod
    def flags(self, setting: Setting) -> list[object]: ...

    def peer_step(self) -> Step:
        raise NotImplementedError

    def octavo(self, setting: Setting) -> Timing:
        return partial(time_training, setting, self.flags(setting))

    def peer(self, setting: Setting) -> Timing:
        from torch_baseline import compile_ahead, time_step
        from torch_decoder import plain_layers

        step, gpu = self.peer_step(), setting.device == "cuda"
        compile_ahead(step, gpu)
        return partial(time_step, step, plain_layers, setting.seconds, gpu)

    def peer_bytes(self) -> float:
        step, shape = self.peer_step(), replace(self.shape, layers=2)
        activations = 48 * shape.hidden_size + 20 * shape.mlp
        logits = (12 if step.teacher else 6) * shape.vocabulary * step.trained / step.length
        return 2e9 + 8 * shape.weights + step.rows * step.length * (activations + logits)


@dataclass(frozen=True)
class PreTraining(Training):
    accumulate: int
    batch: int
    length: int

    def describe(self) -> str:
        return f"{self.accumulate} × {self.batch} rows of {self.length:,}"

    def shrunk(self) -> Self:
        return replace(self, shape=self.shape.shrunk(), batch=2, length=32)

    def work(self) -> list[Work]:
        update = update_work(self.shape).scaled(1 / self.peer_step().tokens)
        return [training_work(self.shape, self.length, 1, is_new=True), update]

    def inputs(self) -> list[Input]:
        return [ModelWithoutWeights(self.shape), Text(self.shape.vocabulary, 8 * self.peer_step().tokens)]

    def flags(self, setting: Setting) -> list[object]:
        model, text = map(setting.path, self.inputs())
        sizes = ["--accumulate", self.accumulate, "--batch", self.batch, "--seq", self.length]
        return ["--model", model / "config.json", "--tokenizer", model, "--data", text, *sizes]

    def peer_step(self) -> Step:
        return Step(self.shape, self.accumulate, self.batch, self.length, self.length)


@dataclass(frozen=True)
class OnExamples(Training):
    lengths: Lengths

    def shrunk(self) -> Self:
        return replace(self, shape=self.shape.shrunk(), lengths=TINY_LENGTHS)

    def inputs(self) -> list[Input]:
        return [Model(self.shape), Examples(self.shape.vocabulary, self.lengths)]

    def flags(self, setting: Setting) -> list[object]:
        model, examples, *_ = map(setting.path, self.inputs())
        return ["--model", model, "--data", examples]

    def even_step(self, tokens: float, unit: int = 1) -> Step:
        """The peer's best case: no padding and no mask, but equal rows of whole tiles, and no more work for a token."""
        tile = 128 if self.lengths.typical >= 256 else 8
        length = tile * int(self.lengths.typical / tile)
        rows = unit * max(round(tokens / length / unit), 1)
        return Step(self.shape, 1, rows, length, 8 * max(int(self.lengths.trained * length / 8), 1))


@dataclass(frozen=True)
class FineTuning(OnExamples):
    lora_rank: int = 0

    def describe(self) -> str:
        return f"packed examples of {self.lengths.tokens / self.lengths.count:,.0f}"

    def work(self) -> list[Work]:
        passes = training_work(self.shape, self.lengths.typical, self.lengths.trained, frozen=self.lora_rank > 0)
        return [passes] if self.lora_rank else [passes, update_work(self.shape).scaled(1 / self.peer_step().tokens)]

    def flags(self, setting: Setting) -> list[object]:
        return super().flags(setting) + (["--lora-rank", self.lora_rank] if self.lora_rank else [])

    def peer_step(self) -> Step:
        tokens = max(min(DEFAULT_BATCH * DEFAULT_LENGTH, self.lengths.tokens), self.lengths.longest)
        return replace(self.even_step(tokens), lora_rank=self.lora_rank)


class FineTuningAlone(FineTuning):
    """Of a model whose layers the baseline lacks."""

    peer_name = None


@dataclass(frozen=True, kw_only=True)
class Distillation(FineTuning):
    teacher: Shape

    def shrunk(self) -> Self:
        return replace(super().shrunk(), teacher=replace(self.teacher.shrunk(), layers=3))

    def work(self) -> list[Work]:
        return [*super().work(), forward_work(self.teacher, self.lengths.typical, self.lengths.trained)]

    def inputs(self) -> list[Input]:
        return [*super().inputs(), Model(self.teacher)]

    def flags(self, setting: Setting) -> list[object]:
        return [*super().flags(setting), "--objective", "distill", "--teacher", setting.path(Model(self.teacher))]

    def peer_step(self) -> Step:
        return replace(super().peer_step(), teacher=self.teacher)


@dataclass(frozen=True)
class Preferences(OnExamples):
    pairs: int = DEFAULT_BATCH

    def describe(self) -> str:
        return f"{self.pairs} pairs of {self.lengths.tokens / self.lengths.count:,.0f}"

    def work(self) -> list[Work]:
        update = update_work(self.shape).scaled(1 / self.peer_step().tokens)
        return [training_work(self.shape, self.lengths.typical, self.lengths.trained), update]

    def inputs(self) -> list[Input]:
        return [Model(self.shape), Examples(self.shape.vocabulary, self.lengths, ("chosen", "rejected"))]

    def flags(self, setting: Setting) -> list[object]:
        return [*super().flags(setting), "--objective", "dpo", "--batch", self.pairs]

    def peer_step(self) -> Step:
        return replace(self.even_step(2 * self.pairs * self.lengths.tokens / self.lengths.count, 2), prefers=True)


@dataclass(frozen=True)
class Rewards(OnExamples):
    """GRPO. A model of random weights hardly ever ends an answer, so each has `output` tokens."""

    prompts: int = DEFAULT_BATCH
    output: int = 256
    samples: ClassVar[int] = 8
    peer_name = None

    def describe(self) -> str:
        return f"{self.prompts} × {self.samples} samples of {self.output}"

    def shrunk(self) -> Self:
        return replace(super().shrunk(), prompts=2, output=8)

    def work(self) -> list[Work]:
        prompt = sum(prompt for prompt, _ in self.lengths.all) / self.lengths.count
        length, answers = prompt + self.output - 1, self.prompts * self.samples
        return [
            generation_work(self.shape, prompt, self.output, answers).scaled(self.output / length),
            training_work(self.shape, length, self.output / length),
            update_work(self.shape).scaled(1 / (answers * length)),
        ]

    def flags(self, setting: Setting) -> list[object]:
        sizes = ["--batch", self.prompts, "--samples", self.samples, "--max-tokens", self.output]
        return [*super().flags(setting), "--objective", "grpo", "--reward", "chrf", *sizes]
