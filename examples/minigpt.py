"""Trains a small GPT made of `octavo.pytorch` layers, in BF16 and in FP8, and compares their speed and memory.

    python3 examples/minigpt.py                        # on a GPU: eager, and as one CUDA graph
    python3 examples/minigpt.py --device cpu --small   # anywhere, in seconds

Each row counts through the tokens by a stride of its own, so a model must read two tokens to know the next. With
Transformer Engine, only the two imports of octavo would differ.
"""

import argparse
import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import octavo.pytorch as te
from octavo.common.recipe import DelayedScaling, Format

RECIPE = DelayedScaling(fp8_format=Format.HYBRID, amax_history_len=16, amax_compute_algo="max")
STRIDES = (1, 5, 7)
PROMPT = 8


@dataclass(frozen=True)
class Shape:
    layers: int = 4
    width: int = 768
    heads: int = 12
    tokens: int = 96
    sequence: int = 256
    rows: int = 16
    steps: int = 400
    rate: float = 5e-4


SMALL = Shape(layers=2, width=64, heads=4, tokens=16, sequence=16, steps=150, rate=3e-3)


class MiniGpt(nn.Module):
    def __init__(self, shape: Shape, device: str) -> None:
        super().__init__()
        self.tokens = nn.Embedding(shape.tokens, shape.width)
        self.positions = nn.Parameter(torch.randn(shape.sequence, shape.width) * 0.02)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.layers = nn.ModuleList(
            te.TransformerLayer(
                shape.width,
                4 * shape.width,
                shape.heads,
                hidden_dropout=0,
                attention_dropout=0,
                attn_input_format="bshd",
                fuse_qkv_params=True,
                qkv_weight_interleaved=False,
                device=device,
            )
            for _ in range(shape.layers)
        )
        self.norm = te.LayerNorm(shape.width, device=device)
        self.head = nn.Linear(shape.width, shape.tokens, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions[: ids.shape[1]]
        for layer in self.layers:
            x = layer(x)
        logits: Tensor = self.head(self.norm(x))
        return logits


def counting_rows(shape: Shape, count: int, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    starts = torch.randint(shape.tokens, (count, 1), generator=generator)
    strides = torch.tensor(STRIDES)[torch.randint(len(STRIDES), (count, 1), generator=generator)]
    return (starts + strides * torch.arange(shape.sequence + 1)) % shape.tokens


def as_graph(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """The first steps run as usual: they calibrate the scales, and build the libraries' plans."""
    for _ in range(3):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        loss = step()

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay


@torch.no_grad()
def share_generated_right(model: MiniGpt, rows: Tensor, fp8: bool) -> float:
    ids = rows[:, :PROMPT]
    with te.fp8_autocast(enabled=fp8, fp8_recipe=RECIPE):
        for length in range(PROMPT, rows.shape[1]):
            padded = F.pad(ids, (0, rows.shape[1] - length))  # one shape for all; later tokens change no earlier one
            ids = torch.cat((ids, model(padded)[:, length - 1 : length].argmax(-1)), 1)
    return (ids == rows)[:, PROMPT:].float().mean().item()


def train(shape: Shape, device: str, fp8: bool, graphed: bool) -> bool:
    """Prints a line, and says whether the model learned."""
    on_gpu = device == "cuda"
    if on_gpu:
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(0)
    model = MiniGpt(shape, device).to(device, torch.bfloat16 if te.is_bf16_available() else torch.float32)
    rate = torch.tensor(shape.rate / 100, device=device)
    weights = list(model.parameters())
    optimizer = torch.optim.AdamW(weights, rate, betas=(0.9, 0.95), fused=True, capturable=graphed)
    data = counting_rows(shape, shape.steps * shape.rows, seed=1).to(device).split(shape.rows)
    rows = data[0].clone()

    def step() -> Tensor:
        optimizer.zero_grad()
        with te.fp8_autocast(enabled=fp8, fp8_recipe=RECIPE):
            logits = model(rows[:, :-1])
        loss = F.cross_entropy(logits.flatten(0, 1).float(), rows[:, 1:].flatten())
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        return loss.detach()

    run, seconds = as_graph(step) if graphed else step, []
    for index, batch in enumerate(data):
        rate.fill_(shape.rate * min((index + 1) / 30, 1 - index / shape.steps))
        rows.copy_(batch)
        start = time.perf_counter()
        loss = run().item()
        seconds.append(time.perf_counter() - start)
    peak = f"{torch.cuda.max_memory_allocated() / 2**20:,.0f}" if on_gpu else "-"
    right = share_generated_right(model.eval(), counting_rows(shape, shape.rows, seed=2)[:, :-1].to(device), fp8)
    name = ("FP8" if fp8 else "BF16") + (", graph" if graphed else "")
    print(f"{name:12} {statistics.median(seconds) * 1e3:9.2f} {peak:>9} {loss:7.3f} {right:16.1%}", flush=True)
    return right >= 0.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="a model that a CPU trains in seconds")
    options = parser.parse_args()

    shape, on_gpu = SMALL if options.small else Shape(), options.device == "cuda"
    if on_gpu:
        torch.cuda.set_stream(torch.cuda.Stream())  # graphs cannot use the default
        torch.autograd.set_multithreading_enabled(False)  # with one GPU, a second thread only costs the host time
    elif not options.small:
        print("On a CPU this takes hours; --small takes seconds.", flush=True)
    print(f"{'':12} ms a step  peak MiB    loss  generated right", flush=True)
    learned = [
        train(shape, options.device, fp8, graphed) for graphed in (False, True)[: 1 + on_gpu] for fp8 in (False, True)
    ]
    if not all(learned):
        raise SystemExit("A model did not learn the pattern.")
    print("Every model learned the pattern.")


if __name__ == "__main__":
    main()
