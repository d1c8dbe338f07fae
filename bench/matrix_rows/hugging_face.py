"""Times transformers' Trainer and its generate, on a BF16 model of random weights."""

import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainingArguments,
)

from model_shapes import Shape

from .row import Figures, Setting, Timing, steady_rate

WARM_UP_STEPS = 10  # Octavo's layers calibrate their scales, and record small calls as graphs in the seventh
FEWEST_STEPS = 3


def model_maker(shape: Shape, device: str) -> Callable[[], Any]:
    """Imports the family's code at once, and leaves the device alone until it is called."""
    config = AutoConfig.for_model(**shape.config(), bos_token_id=None, eos_token_id=None)
    if shape.family.is_gpt:
        config.attn_pdrop = config.embd_pdrop = config.resid_pdrop = 0
    kind: Any = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]

    def make() -> Any:
        with torch.device(device):
            return kind._from_config(config, dtype=torch.bfloat16)

    return make


class Stopwatch(TrainerCallback):
    """The Trainer reads each step's loss, so the host is never more than a step ahead of the device."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.steps, self.start, self.seconds = setting, -WARM_UP_STEPS, 0.0, 0.0

    def now(self) -> float:
        if self.setting.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: TrainerControl, **others: Any) -> None:
        self.steps += 1
        if self.steps == 0:
            self.start = self.now()
        elif self.steps >= FEWEST_STEPS and time.perf_counter() - self.start >= self.setting.seconds:
            self.seconds = self.now() - self.start
            control.should_training_stop = True


def trainer_timing(setting: Setting, shape: Shape, batch: int, length: int, convert: Callable[[Any], object]) -> Timing:
    make_model = model_maker(shape, setting.device)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(shape.vocabulary, (64 * batch, length))]

    def measure() -> Figures:
        model, stopwatch = make_model(), Stopwatch(setting)
        convert(model)
        arguments = TrainingArguments(
            tempfile.mkdtemp(dir=setting.folder),
            per_device_train_batch_size=batch,
            bf16=True,
            use_cpu=setting.device == "cpu",
            max_steps=100_000,
            save_strategy="no",
            disable_tqdm=True,
        )
        result = Trainer(model, arguments, train_dataset=rows, callbacks=[stopwatch]).train()
        if not result.training_loss > 0:  # the Trainer leaves out losses that are not finite
            raise RuntimeError("the loss is not finite, so the time would mean nothing")
        each = stopwatch.seconds / stopwatch.steps
        return {"tokens_per_second": batch * length / each, "step_ms": 1e3 * each, "steps": stopwatch.steps}

    return measure


def generate_timing(
    setting: Setting, shape: Shape, batch: int, prompt: int, output: int, decoding: dict[str, object]
) -> Timing:
    """Its best case: prompts of one length, and answers that all end together."""
    make_model = model_maker(shape, setting.device)

    def measure() -> Figures:
        model = make_model().eval()

        def generate() -> int:
            ids = torch.randint(shape.vocabulary, (batch, prompt), device=setting.device)
            written = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=output, **decoding)
            return int(written[:, prompt:].cpu().numel())

        return steady_rate(generate, setting.seconds)

    return measure
