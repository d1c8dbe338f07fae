"""A norm and the two linear layers of an MLP."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._arguments import check_choice, check_count, divided, refuse
from .._structs import ACTIVATIONS, Kind
from . import distributed
from ._abi import never_compiled
from ._autocast import calibration
from ._base import Initializer, Normalizing, new_parameter, results
from ._devices import Device
from ._layer import Layer, Norm
from ._projection import Projection
from ._route import check_cols, dtype_for, has_kernels
from ._scaler import Scaler

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "qgelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": F.relu,
    "srelu": lambda x: F.relu(x).square(),
    "silu": F.silu,
}
_GATED = {"geglu": "gelu", "qgeglu": "qgelu", "reglu": "relu", "sreglu": "srelu", "swiglu": "silu"}


def activate(name: str, x: Tensor) -> Tensor:
    if name in _PLAIN:
        return _PLAIN[name](x)
    gate, value = x.chunk(2, -1)
    return _PLAIN[_GATED[name]](gate) * value


def mlp_layer(norm: Norm | None, up: Projection, activation: str, down: Projection) -> Layer | None:
    """None if the kernels cannot run these as one. Calibration must see the second GEMM's input."""
    fits = (up.outputs, up.inputs) == (down.inputs * (2 if activation in _GATED else 1), down.outputs)
    if not fits or activation not in ACTIVATIONS or calibration():
        return None
    return Layer(Kind.MLP, down.outputs, [norm] if norm else [], [up, down], activation)


class LayerNormMLP(Normalizing):
    """Norm, linear, activation, linear. It gives y, then the last bias and the norm's output if they are asked for."""

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        eps: float = 1e-5,
        sequence_parallel: bool = False,
        return_bias: bool = False,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        tp_group: Any = None,
        tp_size: int = 1,
        init_method: Initializer | None = None,
        bias: bool = True,
        normalization: str = "LayerNorm",
        activation: str = "gelu",
        activation_params: dict[str, Any] | None = None,
        output_layer_init_method: Initializer | None = None,
        fuse_wgrad_accumulation: bool = False,
        params_dtype: torch.dtype | None = None,
        return_layernorm_output: bool = False,
        return_layernorm_output_gathered: bool = False,
        seq_length: int | None = None,
        micro_batch_size: int | None = None,
        set_parallel_mode: bool = False,
        zero_centered_gamma: bool = False,
        device: Device = "cuda",
        ub_overlap_ag: bool = False,
        name: str | None = None,
        ub_overlap_rs: bool = False,
        ub_overlap_rs_dgrad: bool = False,
        ub_bulk_dgrad: bool = False,
        ub_bulk_wgrad: bool = False,
        delay_wgrad_compute: bool = False,
        symmetric_ar_type: str | None = None,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        refuse(ub_overlap_ag=ub_overlap_ag, ub_overlap_rs=ub_overlap_rs, ub_overlap_rs_dgrad=ub_overlap_rs_dgrad)
        refuse(ub_bulk_dgrad=ub_bulk_dgrad, ub_bulk_wgrad=ub_bulk_wgrad, activation_params=activation_params or None)
        refuse(delay_wgrad_compute=delay_wgrad_compute, symmetric_ar_type=symmetric_ar_type)
        check_choice("activation", activation, [*_PLAIN, *_GATED])
        check_count("hidden_size", hidden_size)
        self._join(tp_group, tp_size, sequence_parallel)
        self.activation, self.use_bias, self.return_bias, self.checkpoint = activation, bias, return_bias, checkpoint
        self.fuse_wgrad_accumulation, self.set_parallel_mode, self.name = (
            fuse_wgrad_accumulation,
            set_parallel_mode,
            name,
        )
        self.return_layernorm_output = return_layernorm_output
        self.return_layernorm_output_gathered = return_layernorm_output_gathered
        self.init_method, self.output_layer_init_method = init_method, output_layer_init_method
        self.get_rng_state_tracker, self._scalers = get_rng_state_tracker, (Scaler(), Scaler())

        place: dict[str, Any] = {"dtype": params_dtype, "device": device}
        narrow = divided("ffn_hidden_size", ffn_hidden_size, "tp_size", self.tp_size)
        wide = narrow * (2 if activation in _GATED else 1)
        self._add_norm(hidden_size, normalization, eps, zero_centered_gamma, **place)
        self.fc1_weight = new_parameter(wide, hidden_size, **place)
        self.fc1_bias = new_parameter(wide, **place) if bias else new_parameter(0, **place).detach()
        self.fc2_weight = new_parameter(hidden_size, narrow, **place)
        self.fc2_bias = new_parameter(hidden_size, **place) if bias else new_parameter(0, **place).detach()
        self.reset_parameters(defer_init=self.fc1_weight.is_meta)

    def reset_parameters(self, defer_init: bool = False) -> None:
        if defer_init:
            return
        self._materialize()
        self.reset_layer_norm_parameters()
        self._start_weight("fc1_weight", self.init_method, 0)
        self._start_weight("fc2_weight", self.output_layer_init_method, 1)
        if self.use_bias:
            self._start_bias(self.fc1_bias, is_split=True)
            self._start_bias(self.fc2_bias, is_split=False)

    def extra_repr(self) -> str:
        return f"{', '.join(map(str, self.fc2_weight.shape))}, activation={self.activation!r}, bias={self.use_bias}"

    @never_compiled
    def forward(self, inp: Tensor, is_first_microbatch: bool | None = None, *, _adds_input: bool = False) -> Any:
        if self.checkpoint:
            return distributed.checkpoint(self._run, inp, is_first_microbatch, _adds_input)
        return self._run(inp, is_first_microbatch, _adds_input)

    def _run(self, x: Tensor, first: bool | None, adds_x: bool) -> Any:
        arguments = first, adds_x
        if shortcut := self._shortcut_for(x, arguments):
            return shortcut.run(x, self.training)
        dtype, is_split = dtype_for(x, self.fc1_weight), self.set_parallel_mode and self.tp_size > 1
        bias = self.fc2_bias if self.use_bias else None
        late_bias = None if self.return_bias else bias
        up, down = self._projections(first, None if is_split else late_bias)
        check_cols("the input", x, up.inputs)

        route = self._route(x, dtype)
        own, whole, norm = self._enter(route, x, self._norm(), is_split, self.return_layernorm_output)
        if has_kernels(x, route.dtype) and (layer := mlp_layer(norm, up, self.activation, down)):
            layer.adds_x = adds_x and norm is not None and route.dtype == dtype
            y, adds_x = route.run(whole, layer), adds_x and not layer.adds_x
            if not (adds_x or self.return_bias or self.return_layernorm_output) and route.dtype == dtype:
                self._remember(route, x, y, arguments)
        else:
            y = route.linear(activate(self.activation, route.linear(whole, up, norm)), down)
        y = (self._leave(y, late_bias) if is_split else y).to(dtype)
        returned_bias = [y.new_empty(0) if bias is None else bias.to(dtype)] if self.return_bias else []
        return results(x + y if adds_x else y, *returned_bias, *self._norm_outputs(own, whole, dtype))

    def _projections(self, first: bool | None, last_bias: Tensor | None) -> tuple[Projection, Projection]:
        options = (first, self.fuse_wgrad_accumulation, self._is_sharded())
        return (
            Projection([self.fc1_weight], [self.fc1_bias] if self.use_bias else [], self._scalers[0], *options),
            Projection([self.fc2_weight], [] if last_bias is None else [last_bias], self._scalers[1], *options),
        )

    def _as_branch(self, x: Tensor, first: bool | None) -> Layer | None:
        """The Layer that gives all of its result for rows like x's, if there is one."""
        if self.checkpoint or self.return_bias or self.return_layernorm_output or self.tp_size > 1:
            return None
        dtype_for(x, self.fc1_weight)
        up, down = self._projections(first, self.fc2_bias if self.use_bias else None)
        check_cols("the input", x, up.inputs)
        return mlp_layer(self._norm(), up, self.activation, down)
