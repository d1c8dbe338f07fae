"""One training step of a preset in PyTorch, in BF16 and with all that ordinarily makes it fast.

python3 bench/torch_baseline.py SHAPE [--seconds 5]

It has fused projections, cuDNN attention, compiled layers and loss, clipping and fused AdamW. A step without
accumulation is replayed as one CUDA graph. It prints JSON with the keys of `octavo bench train`.
"""

import argparse
import contextlib
import json
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Weights = dict[str, Tensor]
Layers = Callable[[Tensor, int], Tensor]  # all of them, on the micro-batch of that number


class Preset(NamedTuple):
    sizes: tuple[int, int, int, int]  # layers, hidden_size, MLP, vocabulary
    heads: tuple[int, int]  # for queries, and for keys
    step: tuple[int, int, int]  # micro-batches, rows, tokens
    style: str = "llama"
    tied: bool = False


PRESETS = {
    "tiny": Preset((2, 128, 384, 8192), (4, 4), (1, 16, 128)),
    "minigpt": Preset((4, 768, 3072, 96), (12, 12), (1, 16, 256), "gpt2"),
    "llama-1b": Preset((16, 2048, 8192, 128256), (32, 8), (4, 8, 2048), tied=True),
    "llama-8b-quarter": Preset((8, 4096, 14336, 32768), (32, 8), (4, 4, 4096)),
}


class Decoder:
    def __init__(self, preset: Preset) -> None:
        self.preset, self.is_gpt = preset, preset.style == "gpt2"
        _, hidden_size, _, vocabulary = preset.sizes
        self.head_size = hidden_size // preset.heads[0]
        self.parameters: list[Tensor] = []
        self.last = self.weights({"norm": (hidden_size,)})
        self.embedding = self.parameter(vocabulary, hidden_size)
        self.last["head"] = self.embedding if preset.tied else self.parameter(vocabulary, hidden_size)
        length = preset.step[2]
        self.positions = self.parameter(length, hidden_size) if self.is_gpt else None
        speeds = 500000.0 ** torch.linspace(0, -1, self.head_size // 2 + 1)[:-1]
        turns = torch.arange(length)[:, None, None] * speeds
        self.cos, self.sin = turns.cos(), turns.sin()

    def parameter(self, *shape: int, mean: float = 0) -> Tensor:
        self.parameters.append(torch.empty(shape, dtype=torch.bfloat16).normal_(mean, 0.02).requires_grad_())
        return self.parameters[-1]

    def weights(self, shapes: dict[str, tuple[int, ...]]) -> Weights:
        made = {name: self.parameter(*shape, mean=float(len(shape) == 1)) for name, shape in shapes.items()}
        return made | {f"{name}.bias": self.parameter(shape[0]) for name, shape in shapes.items() if self.is_gpt}

    def norm(self, x: Tensor, w: Weights, name: str) -> Tensor:
        if self.is_gpt:
            return F.layer_norm(x, x.shape[-1:], w[name], w[f"{name}.bias"])
        return F.rms_norm(x, x.shape[-1:], w[name], 1e-5)

    def turn(self, x: Tensor) -> Tensor:
        a, b = x[..., : self.head_size // 2], x[..., self.head_size // 2 :]
        return torch.cat([(a * self.cos - b * self.sin).bfloat16(), (a * self.sin + b * self.cos).bfloat16()], dim=3)

    def layer(self, x: Tensor, w: Weights) -> Tensor:
        def project(values: Tensor, name: str) -> Tensor:
            return F.linear(values, w[name], w.get(f"{name}.bias"))

        queries, keys = self.preset.heads
        heads = project(self.norm(x, w, "first"), "qkv").view(*x.shape[:2], -1, self.head_size)
        q, k, v = heads.split_with_sizes([queries, keys, keys], dim=2)
        if not self.is_gpt:
            q, k = self.turn(q), self.turn(k)
        mixed = F.scaled_dot_product_attention(
            q.movedim(2, 1), k.movedim(2, 1), v.movedim(2, 1), is_causal=True, enable_gqa=keys < queries
        )
        x = x + project(mixed.movedim(1, 2).reshape(x.shape), "out")
        wide = project(self.norm(x, w, "second"), "up")
        if self.is_gpt:
            return x + project(F.gelu(wide, approximate="tanh"), "down")
        gates, values = wide.chunk(2, dim=2)
        return x + project(F.silu(gates) * values, "down")

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        logits = F.linear(self.norm(x, self.last, "norm"), self.last["head"])
        return F.cross_entropy(logits.float().view(targets.numel(), -1), targets.reshape(-1))


def plain_layers(model: Decoder, compiled: bool) -> Layers:
    depth, hidden_size, mlp, _ = model.preset.sizes
    matrices: dict[str, tuple[int, ...]] = {"out": (hidden_size, hidden_size)}
    matrices |= {"qkv": (hidden_size + 2 * model.preset.heads[1] * model.head_size, hidden_size)}
    matrices |= {"up": (mlp if model.is_gpt else 2 * mlp, hidden_size), "down": (hidden_size, mlp)}
    layers = [model.weights(matrices | {"first": (hidden_size,), "second": (hidden_size,)}) for _ in range(depth)]
    layer = torch.compile(model.layer, dynamic=False, disable=not compiled)

    def run(x: Tensor, _micro_batch: int) -> Tensor:
        for weights in layers:
            x = layer(x, weights)
        return x

    return run


def make_step(preset: Preset, make_layers: Callable[[Decoder, bool], Layers], compiled: bool) -> Callable[[], Tensor]:
    """Each call trains on fresh random tokens, and returns the last loss."""
    model = Decoder(preset)
    layers = make_layers(model, compiled)
    loss_of = torch.compile(model.loss, dynamic=False, disable=not compiled)
    micro_batches, rows, length = preset.step
    optimizer = torch.optim.AdamW(model.parameters, lr=1e-4, fused=True, capturable=compiled)

    def step() -> Tensor:
        batches = torch.randint(preset.sizes[3], (micro_batches, rows, length + 1), device=model.embedding.device)
        for number, tokens in enumerate(batches):
            x = F.embedding(tokens[:, :-1], model.embedding)
            x = x if model.positions is None else x + model.positions
            loss = loss_of(layers(x, number), tokens[:, 1:])
            torch.autograd.backward(loss / micro_batches)
        torch.nn.utils.clip_grad_norm_(model.parameters, 1)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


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


def measure(description: str | None, make_layers: Callable[[Decoder, bool], Layers]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("shape", choices=PRESETS)
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    preset, gpu = PRESETS[options.shape], torch.cuda.is_available()
    with torch.device("cuda" if gpu else "cpu"):
        step = make_step(preset, make_layers, compiled=gpu)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if gpu else contextlib.nullcontext():
        if gpu and preset.step[0] == 1:
            step = as_graph(step)
        seconds_a_step(step, 1)
        seconds = seconds_a_step(step, max(round(options.seconds / seconds_a_step(step, 1)), 3))
    result = {"step_ms": seconds * 1e3, "tokens_per_second": math.prod(preset.step) / seconds}
    print(json.dumps(result | {"peak_gib": torch.cuda.max_memory_allocated() / 2**30 if gpu else math.nan}))


if __name__ == "__main__":
    measure(__doc__, plain_layers)
