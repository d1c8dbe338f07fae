"""What one optimizer step consists of, for PyTorch to run."""

from dataclasses import dataclass

from model_shapes import SHAPES, Shape


@dataclass(frozen=True)
class Step:
    shape: Shape
    micro_batches: int
    rows: int
    length: int
    trained: int  # the tokens at each row's end that have a loss
    lora_rank: int = 0
    teacher: Shape | None = None
    prefers: bool = False  # the loss is DPO's, on pairs of rows

    @property
    def tokens(self) -> int:
        return self.micro_batches * self.rows * self.length


def pre_training(name: str, micro_batches: int, rows: int, length: int) -> Step:
    return Step(SHAPES[name], micro_batches, rows, length, length)


PRESETS = {
    "tiny": pre_training("tiny", 1, 16, 128),
    "small": pre_training("small", 1, 32, 512),
    "minigpt": pre_training("minigpt", 1, 16, 256),
    "llama-1b": pre_training("llama-1b", 4, 8, 2048),
    "llama-8b-quarter": pre_training("llama-8b-quarter", 4, 4, 4096),
}
