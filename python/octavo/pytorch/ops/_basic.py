"""The operations that have no parameters."""

from collections.abc import Iterable
from typing import Any

import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from ..._arguments import check_share
from .._base import Module
from .._mlp import activate
from .._parallel import after_rows, before_columns


class FusibleOperation(Module):
    """Its `forward` takes the input and then its extra inputs. With extra outputs, it gives them after the output."""

    num_extra_inputs = num_extra_outputs = 0


class Activation(FusibleOperation):
    """A gated one takes its gate from the first half of the last dimension."""

    def __init__(self, *, cache_quantized_input: bool = False) -> None:
        super().__init__()
        self.cache_quantized_input = cache_quantized_input

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.activation = name or cls.activation

    activation: str

    def forward(self, input: Tensor) -> Tensor:
        return activate(self.activation, input)


class GELU(Activation, name="gelu"):
    """With the tanh approximation."""


class GEGLU(Activation, name="geglu"):
    """GELU, gated."""


class QGELU(Activation, name="qgelu"):
    """x × sigmoid(1.702 x)"""


class QGEGLU(Activation, name="qgeglu"):
    """QGELU, gated."""


class ReLU(Activation, name="relu"):
    """max(x, 0)"""


class ReGLU(Activation, name="reglu"):
    """ReLU, gated."""


class SReLU(Activation, name="srelu"):
    """The square of ReLU."""


class SReGLU(Activation, name="sreglu"):
    """SReLU, gated."""


class SiLU(Activation, name="silu"):
    """x × sigmoid(x)"""


class SwiGLU(Activation, name="swiglu"):
    """SiLU, gated."""


class Identity(FusibleOperation):
    def forward(self, input: Tensor) -> Tensor:
        return input


class Quantize(Identity):
    """It passes its input on unrounded, since the next GEMM casts that itself."""

    def __init__(self, forward: bool = True, backward: bool = False) -> None:
        super().__init__()


class Reshape(FusibleOperation):
    def __init__(self, shape: Iterable[int]) -> None:
        super().__init__()
        self.shape = tuple(shape)

    def forward(self, input: Tensor) -> Tensor:
        return input.reshape(self.shape)


class ConstantScale(FusibleOperation):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, input: Tensor) -> Tensor:
        return input * self.scale


class Dropout(FusibleOperation):
    def __init__(self, p: float) -> None:
        super().__init__()
        check_share("p", p)
        self.dropout_probability = p

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.dropout_probability, self.training)


class L2Normalization(FusibleOperation):
    """Divides each row by its length."""

    def __init__(
        self, *, eps: float = 1e-6, seq_length: int | None = None, micro_batch_size: int | None = None
    ) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, input: Tensor) -> Tensor:
        rows = input.float()
        return (rows * (rows.square().sum(-1, keepdim=True) + self.eps).rsqrt()).to(input.dtype)


class MakeExtraOutput(FusibleOperation):
    """Gives its input twice, for a branch. `in_place` only permits an economy, which this does not take."""

    num_extra_outputs = 1

    def __init__(self, *, in_place: bool = False) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> tuple[Tensor, Tensor]:
        return input, input


class AddExtraInput(FusibleOperation):
    """Joins a branch. The sum is a new tensor, whatever `in_place` is."""

    num_extra_inputs = 1

    def __init__(self, *, in_place: bool = False) -> None:
        super().__init__()

    def forward(self, input: Tensor, extra: Tensor) -> Tensor:
        return input + extra


class _Collective(FusibleOperation):
    def __init__(self, process_group: Any = None) -> None:
        super().__init__()
        self.process_group, self.is_alone = process_group, dist.get_world_size(process_group) == 1


class AllReduce(_Collective):
    """Sums over the ranks. Their gradients are taken to be equal, and pass unchanged."""

    def __init__(self, process_group: Any = None, reduce_in_backward: bool = True) -> None:
        super().__init__(process_group)

    def forward(self, input: Tensor) -> Tensor:
        return input if self.is_alone else after_rows(input, self.process_group, by_sequence=False)


class ReduceScatter(_Collective):
    """Along dimension 0."""

    def forward(self, input: Tensor) -> Tensor:
        return input if self.is_alone else after_rows(input, self.process_group, by_sequence=True)


class AllGather(_Collective):
    """Along dimension 0."""

    def forward(self, input: Tensor) -> Tensor:
        return input if self.is_alone else before_columns(input, self.process_group, by_sequence=True)
