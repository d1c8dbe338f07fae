"""What one call of a C++ layer computes, and from which parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._structs import Kind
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

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        """Those that may change from one call of a Layer to the next; empty if it has none."""
        return self[-3:] if any(map(torch.is_tensor, self[-3:])) else ()


@dataclass
class Layer:
    """It serves inputs of one shape, dtype and device."""

    kind: int
    y_cols: int
    norms: Sequence[Norm] = ()
    projections: Sequence[Projection] = ()
    activation: str = "gelu"
    heads: CausalHeads | None = None
    adds_x: bool = False
    has_head_norms: bool = False  # the second and the third of `norms` are those of the queries and the keys
    plans: dict[Any, Any] = field(default_factory=dict)  # see _kernels.py

    def __post_init__(self) -> None:
        self.operands: list[Tensor | None] = [vector for norm in self.norms for vector in (norm.gain, norm.bias)]
        for projection in self.projections:
            self.operands += [*projection.biases, *projection.weights]
            self.operands += [matrix for adapter in projection.adapters for matrix in (adapter.a, adapter.b)]
        self.scalers = tuple(projection.scaler for projection in self.projections)

    def norm_sizes(self, cols: int) -> list[int]:
        of_heads = [self.heads.size] * 2 if self.heads and self.has_head_norms else []
        return [cols, *of_heads, cols][: len(self.norms)]


def transformer_of(attention: Layer, mlp: Layer) -> Layer:
    """Each has a norm, and is added to its input."""
    norms, projections = [*attention.norms, *mlp.norms], [*attention.projections, *mlp.projections]
    return Layer(Kind.TRANSFORMER, mlp.y_cols, norms, projections, mlp.activation, attention.heads)
