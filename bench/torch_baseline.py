"""One training step of a preset in PyTorch, in BF16 and with all that ordinarily makes it fast.

python3 bench/torch_baseline.py SHAPE [--seconds 5]

It has fused projections, cuDNN attention, compiled layers and loss, clipping and fused AdamW. A step without
accumulation is replayed as one CUDA graph. It prints JSON with the keys of `octavo bench train`.
"""

import argparse
import gc
import json
import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from torch_decoder import Decoder, Layers, plain_layers
from training_step import PRESETS, Step

MakeLayers = Callable[[Decoder, bool], Layers]
ATTENTION = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]  # the second only where the first cannot run


def next_token_loss(model: Decoder, x: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(model.logits(x, targets.shape[1]), targets.flatten())


def preference_loss(model: Decoder, x: Tensor, targets: Tensor) -> Tensor:
    """DPO's. The reference's margins are taken as known, as they are in Octavo, so it costs nothing."""
    losses = F.cross_entropy(model.logits(x, targets.shape[1]), targets.flatten(), reduction="none")
    chosen, rejected = losses.view(2, len(targets) // 2, -1).sum(2)
    return -F.logsigmoid(0.1 * (rejected - chosen)).mean()


def distillation_loss(model: Decoder, x: Tensor, teacher: Decoder, taught: Tensor, count: int) -> Tensor:
    """The forward KL divergence, less the teacher's entropy, which has no gradient."""
    return F.cross_entropy(model.logits(x, count), teacher.logits(taught, count).softmax(1))


def make_loss(step: Step, model: Decoder, compiled: bool) -> Callable[[Tensor, Tensor], Tensor]:
    """It takes the last layer's output, and the rows' tokens."""
    if step.teacher is None:
        loss = torch.compile(preference_loss if step.prefers else next_token_loss, dynamic=False, disable=not compiled)
        return lambda x, tokens: loss(model, x, tokens[:, -step.trained :])
    teacher = Decoder(step.teacher, step.length, frozen=True)
    layers = plain_layers(teacher, compiled)
    divergence = torch.compile(distillation_loss, dynamic=False, disable=not compiled)
    return lambda x, tokens: divergence(model, x, teacher, layers(teacher.embed(tokens[:, :-1]), 0), step.trained)


def make_step(step: Step, make_layers: MakeLayers, gpu: bool) -> Callable[[], Tensor]:
    """Each call trains on fresh random tokens, and returns the last loss."""
    device = torch.device("cuda" if gpu else "cpu")
    with device:
        model = Decoder(step.shape, step.length, lora_rank=step.lora_rank)
        layers, loss_of = make_layers(model, gpu), make_loss(step, model, gpu)
    optimizer = torch.optim.AdamW(model.parameters, lr=1e-4, fused=True, capturable=gpu)

    def run() -> Tensor:
        batches = torch.randint(step.shape.vocabulary, (step.micro_batches, step.rows, step.length + 1), device=device)
        with sdpa_kernel(ATTENTION, set_priority=True):
            for number, tokens in enumerate(batches):
                loss = loss_of(layers(model.embed(tokens[:, :-1]), number), tokens)
                torch.autograd.backward(loss / step.micro_batches)
        torch.nn.utils.clip_grad_norm_(model.parameters, 1)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return run


def compile_ahead(step: Step, gpu: bool) -> None:
    """Compiles all that the step needs on two layers, and gives their memory back."""
    teacher = step.teacher and replace(step.teacher, layers=1)
    make_step(replace(step, shape=replace(step.shape, layers=2), teacher=teacher), plain_layers, gpu)().item()
    gc.collect()
    torch.cuda.empty_cache()


def as_graph(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    with torch.Stream():
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording):
        result = step()

    def replay() -> Tensor:
        recording.replay()
        return result

    return replay


def seconds_a_step(step: Callable[[], Tensor], count: int) -> float:
    start = time.perf_counter()
    losses = [step() for _ in range(count)]
    if not math.isfinite(losses[-1].item()):
        raise SystemExit("the loss is not finite, so the time would mean nothing")
    return (time.perf_counter() - start) / count


def steady_seconds(step: Callable[[], Tensor], seconds: float) -> float:
    """Of one step, after a warm-up, over about so many seconds."""
    seconds_a_step(step, 1)
    return seconds_a_step(step, max(round(seconds / seconds_a_step(step, 1)), 2))


def time_step(step: Step, make_layers: MakeLayers, seconds: float, gpu: bool) -> dict[str, float]:
    run = eager = make_step(step, make_layers, gpu)  # a graph does not keep the weights alive
    if gpu and step.micro_batches == 1:
        run = as_graph(eager)
    each = steady_seconds(run, seconds)
    result = {"step_ms": each * 1e3, "tokens_per_second": step.tokens / each}
    return result | ({"peak_gib": torch.cuda.max_memory_allocated() / 2**30} if gpu else {})


def measure(description: str | None, make_layers: Callable[[Step], MakeLayers]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("shape", choices=PRESETS)
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    step = PRESETS[options.shape]
    result = time_step(step, make_layers(step), options.seconds, torch.cuda.is_available())
    print(json.dumps({"peak_gib": math.nan} | result))


if __name__ == "__main__":
    measure(__doc__, lambda _step: plain_layers)
