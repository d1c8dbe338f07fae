"""What one call of a C++ layer computes, and from which parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from ._projection import Projection


class Norm(NamedTuple):
    kind: str
    epsilon: float
    gain: Tensor
    bias: Tensor | None
    is_zero_centered: bool


class CausalHeads(NamedTuple):
    """Attention within documents, which are `longest` long unless their starts are given."""

    queries: int
    keys: int
    size: int
    documents: int
    longest: int
    window: int = 0
    starts: Tensor | None = None
    rotary_table: Tensor | None = None
    positions: Tensor | None = None


@dataclass
class Layer:
    """It serves inputs of one shape, dtype and device."""

    kind: int
    y_cols: int
    norm: Norm | None = None
    projections: Sequence[Projection] = ()
    activation: str = "gelu"
    heads: CausalHeads | None = None
    adds_x: bool = False
    plans: dict[Any, Any] = field(default_factory=dict)  # see _kernels.py

    def __post_init__(self) -> None:
        self.operands: list[Tensor | None] = [self.norm.gain, self.norm.bias] if self.norm else [None, None]
        for projection in self.projections:
            self.operands += [*projection.biases, *projection.weights]
