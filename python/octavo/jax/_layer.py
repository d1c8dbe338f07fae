"""What one call of a C++ layer computes, and from which arrays. These are pytrees, and so are their gradients."""

from dataclasses import dataclass, field

import jax
from jax import Array

from .._structs import Kind
from ._autocast import Casting, current_casting

ScaleState = dict[str, Array]  # see _scales.py
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Norm:
    gain: Array
    bias: Array | None  # None makes it an RMSNorm
    epsilon: float = field(metadata=_STATIC)
    is_zero_centered: bool = field(metadata=_STATIC)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Projection:
    kernel: Array  # [inputs, outputs]
    bias: Array | None
    scales: ScaleState | None  # under delayed scaling


@dataclass(frozen=True)
class Rotary:
    """Column i of a head turns with column i + size / 2."""

    shortest: float  # of the time scales, in positions for each radian
    longest: float


@dataclass(frozen=True)
class CausalHeads:
    """Attention within each sequence of [batch, length, columns]."""

    queries: int
    keys: int
    size: int
    window: int = 0  # the keys that a query sees, its own included; 0 for all
    rotary: Rotary | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layer:
    kind: Kind = field(metadata=_STATIC)
    norms: tuple[Norm, ...] = ()
    projections: tuple[Projection, ...] = ()
    activation: str = field(default="gelu", metadata=_STATIC)
    heads: CausalHeads | None = field(default=None, metadata=_STATIC)
    casting: Casting | None = field(default_factory=current_casting, metadata=_STATIC)

    def y_cols(self, x_cols: int) -> int:
        if self.projections:
            return self.projections[-1].kernel.shape[1]
        return self.heads.queries * self.heads.size if self.heads else x_cols


def transformer_of(attention: Layer, mlp: Layer) -> Layer:
    """Each has a norm, and is added to its input."""
    norms, projections = attention.norms + mlp.norms, attention.projections + mlp.projections
    return Layer(Kind.TRANSFORMER, norms, projections, mlp.activation, attention.heads)
