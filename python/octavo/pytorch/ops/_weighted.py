"""The operations that have parameters. One that is still on the meta device starts them in its first call."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..._arguments import divided, refuse
from .. import _norms
from .._abi import never_compiled
from .._base import new_parameter
from .._devices import Device
from .._linear import Projecting
from .._route import check_cols, check_floats
from ._basic import FusibleOperation


class Weighted(FusibleOperation):
    reset_parameters: Callable[[], None]

    def start(self) -> None:
        if any(parameter.is_meta for parameter in self.parameters()):
            self.reset_parameters()

    def __call__(self, input: Tensor) -> Any:
        self.start()
        return super().__call__(input)


class LayerNorm(_norms.LayerNorm, Weighted):
    """The module of that name, as an operation."""


class RMSNorm(_norms.RMSNorm, Weighted):
    """The module of that name, as an operation."""


class Linear(Projecting, Weighted):
    """y = x · weightᵀ + bias, which starts as PyTorch's own layer's weight does and with a bias of zero."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        tensor_parallel_mode: str | None = None,
        tensor_parallel_group: Any = None,
        sequence_parallel: bool = False,
        rng_state_tracker_function: Callable[[], Any] | None = None,
        accumulate_into_main_grad: bool = False,
    ) -> None:
        super().__init__()
        if tensor_parallel_mode is not None:
            self._join(
                dist.group.WORLD if tensor_parallel_group is None else tensor_parallel_group, 1, sequence_parallel
            )
        self.parallel_mode, self.fuse_wgrad_accumulation = tensor_parallel_mode, accumulate_into_main_grad
        self.get_rng_state_tracker, self.init_method = rng_state_tracker_function, _start_uniformly
        self._add_linear(in_features, out_features, bias, None, dtype=dtype, device=device)
        if not bias:
            del self.bias
            self.register_parameter("bias", None)
        self.reset_parameters(defer_init=self._first_weight().is_meta)

    @never_compiled
    def forward(self, input: Tensor) -> Tensor:
        return self._project(input, None)[0]


def _start_uniformly(weight: Tensor) -> None:
    nn.init.kaiming_uniform_(weight, 5**0.5)


class BasicLinear(Linear):
    """One with no bias."""

    def __init__(
        self, in_features: int, out_features: int, *, userbuffers_options: None = None, **options: Any
    ) -> None:
        refuse(userbuffers_options=userbuffers_options)
        super().__init__(in_features, out_features, bias=False, **options)


class Bias(Weighted):
    """With `tensor_parallel`, each rank has its share of `size`."""

    def __init__(
        self,
        size: int,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        tensor_parallel: bool = False,
        tensor_parallel_group: Any = None,
    ) -> None:
        super().__init__()
        ranks = dist.get_world_size(tensor_parallel_group) if tensor_parallel else 1
        self.bias = new_parameter(divided("size", size, "the number of ranks", ranks), dtype=dtype, device=device)
        nn.init.zeros_(self.bias)

    def reset_parameters(self) -> None:
        self._materialize()
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        check_cols("the input", check_floats("the input", input, self.bias.device), len(self.bias))
        return input + self.bias.to(input.dtype)
