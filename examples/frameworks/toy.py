"""What the framework examples share: a task that takes seconds to learn, a small model, and the command line."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

VOCABULARY, LENGTH, BATCH, WIDTH, RATE = 64, 16, 8, 64, 3e-3


def batch(step: int, rank: int = 0) -> torch.Tensor:
    """Rows of ids that count upwards, each from a random start."""
    generator = torch.Generator().manual_seed(1000 * step + rank)
    return (torch.randint(VOCABULARY, (BATCH, 1), generator=generator) + torch.arange(LENGTH)) % VOCABULARY


def llama() -> Any:
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig.from_dict({"vocab_size": VOCABULARY, **sizes})
    return transformers.LlamaForCausalLM(config)  # type: ignore[no-untyped-call]


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--out", type=Path, required=True, help="the checkpoint's folder; a second run resumes there")
    parser.add_argument("--fp32", action="store_true", help="train without FP8, to compare")
    return parser


def show(losses: Sequence[float]) -> None:
    print("losses:", *(f"{loss:.3f}" for loss in losses))
