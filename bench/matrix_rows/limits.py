"""The least time that a device could take for a token, by the roofline model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from model_shapes import Shape
from program import run


@dataclass(frozen=True)
class Work:
    """Of one phase of a job. The arithmetic is counted in the precision that Octavo's defaults give it."""

    fp8_flops: float
    bf16_flops: float
    bytes_moved: float

    def scaled(self, factor: float) -> "Work":
        return Work(factor * self.fp8_flops, factor * self.bf16_flops, factor * self.bytes_moved)


@dataclass(frozen=True)
class Ceilings:
    """What a device sustains on one large GEMM or copy."""

    device: str
    fp8_tflops: float
    bf16_tflops: float
    terabytes_per_second: float

    @classmethod
    def measure(cls, program: Path, device: str) -> Self:
        job = ["--shape", "tiny", "--batch", 2, "--head-precision", "bf16", "--steps", 1]
        result = run(program, "bench", "train", *job, "--profile", "--device", device)
        products = {kind["kind"]: kind["ceiling"] for kind in result["profile"] if kind["unit"] == "TFLOP/s"}
        memory = next(kind["ceiling"] for kind in result["profile"] if kind["unit"] == "TB/s")
        return cls(result["device"], max(products.values()), products["BF16 GEMM"], memory)

    def seconds_for(self, work: Work) -> float:
        arithmetic = work.fp8_flops / self.fp8_tflops + work.bf16_flops / self.bf16_tflops
        return max(arithmetic, work.bytes_moved / self.terabytes_per_second) / 1e12


def attention_flops(shape: Shape, keys: float) -> float:
    """Of one query in the forward pass."""
    return 4 * shape.attention_layers * shape.heads * shape.head_size * keys


def forward_work(shape: Shape, length: float, predicted: float) -> Work:
    """For each token of documents of this length, of which the share `predicted` goes through a BF16 head."""
    return Work(2 * shape.used_weights, 2 * predicted * shape.head_weights + attention_flops(shape, length / 2), 0)


def training_work(shape: Shape, length: float, trained: float, *, frozen: bool = False, is_new: bool = False) -> Work:
    """Likewise, with the backward pass. Frozen weights need no gradient, and adapters count as free.

    A model that `is_new` has a wide head in FP8, and attention too on long rows.
    """
    per_weight = 4 if frozen else 6
    layers, head = per_weight * shape.used_weights, per_weight * trained * shape.head_weights
    attention = 3 * attention_flops(shape, length / 2)
    in_fp8 = is_new * (head * (shape.hidden_size > 512) + attention * (length >= 4096))
    return Work(layers + in_fp8, head + attention - in_fp8, 0)


def update_work(shape: Shape) -> Work:
    """Of a whole step: AdamW reads a weight, its gradient and two moments in BF16, and writes three of them."""
    return Work(0, 0, 14 * shape.weights)


def generation_work(shape: Shape, prompt: float, output: float, concurrency: int, beams: int = 1) -> Work:
    """For each output token. A step reads the weights once and each request's FP8 KV cache, and prefill rides along."""
    keys = prompt + output / 2
    prefill = forward_work(shape, prompt, 0).scaled(prompt / output)
    decoding = forward_work(shape, 2 * keys, 1).scaled(beams)
    weights = min(shape.layer_weights, concurrency * shape.used_weights) + 2 * shape.head_weights
    cache = 2 * shape.attention_layers * shape.kv_heads * shape.head_size * keys + 2 * shape.state_bytes
    return Work(
        prefill.fp8_flops + decoding.fp8_flops, prefill.bf16_flops + decoding.bf16_flops, weights / concurrency + cache
    )
