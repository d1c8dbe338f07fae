"""The linear layer, with and without a norm before it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._arguments import check_choice, check_count, divided, refuse
from ._abi import never_compiled
from ._base import Fp8Module, Initializer, Normalizing, new_parameter, results
from ._devices import Device
from ._layer import Norm
from ._projection import Interleaving, Projection
from ._route import check_cols, dtype_for
from ._scaler import Scaler

Split = Sequence[str] | Mapping[str, int] | None


def _parts_of(split: Split, outputs: int) -> dict[str, int]:
    """By the prefix of their parameters' names."""
    if split is None:
        return {"": outputs}
    if isinstance(split, str) or not split or not all(isinstance(name, str) for name in split):
        raise TypeError("parameters_split must be a tuple of names, or a dict from names to sizes")
    sizes = dict(split) if isinstance(split, Mapping) else dict.fromkeys(split, outputs // len(split))
    parts = {name.rstrip("_") + "_": size for name, size in sizes.items()}
    if sum(parts.values()) != outputs:
        raise ValueError(f"parameters_split gives the sizes {list(parts.values())}, and out_features is {outputs}")
    return parts


class Projecting(Fp8Module):
    weight_names: Sequence[str] = ("weight",)
    bias_names: Sequence[str] = ("bias",)
    parallel_mode: str | None = None
    return_bias = save_original_input = False
    _is_transposed = False

    def _add_linear(self, inputs: int, outputs: int, bias: bool, split: Split, **place: Any) -> None:
        check_choice("parallel_mode", self.parallel_mode, (None, "column", "row"))
        check_count("out_features", outputs)
        across, down = (self.tp_size if self.parallel_mode == mode else 1 for mode in ("row", "column"))
        parts = {
            name: divided("out_features", size, "tp_size", down) for name, size in _parts_of(split, outputs).items()
        }
        self.in_features, self.out_features = divided("in_features", inputs, "tp_size", across), outputs // down
        self.weight_names, self.bias_names = ([name + kind for name in parts] for kind in ("weight", "bias"))
        self.use_bias, self._scalers = bias, (Scaler(),)
        for name, size in zip(self.weight_names, parts.values(), strict=True):
            setattr(self, name, new_parameter(size, self.in_features, **place))
        for name, size in zip(self.bias_names, parts.values(), strict=True):
            setattr(self, name, new_parameter(size, **place) if bias else new_parameter(0, **place).detach())

    def reset_parameters(self, defer_init: bool = False) -> None:
        if defer_init:
            return
        self._materialize()
        for name in self.weight_names:
            self._start_weight(name, self.init_method, int(self.parallel_mode == "row"))
        for name in self.bias_names if self.use_bias else ():
            self._start_bias(getattr(self, name), self.parallel_mode == "column")

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.use_bias}"

    def _first_weight(self) -> Tensor:
        weight: Tensor = getattr(self, self.weight_names[0])
        return weight

    def _biases(self) -> list[Tensor]:
        parts: list[Tensor] = [getattr(self, name) for name in self.bias_names]
        return [] if parts[0] is None or not parts[0].numel() else parts

    def _bias(self) -> Tensor | None:
        parts = self._biases()
        return None if not parts else parts[0] if len(parts) == 1 else torch.cat(parts)

    def _returned_bias(self, y: Tensor) -> list[Tensor]:
        bias = self._bias() if self.return_bias else None
        return [y.new_empty(0) if bias is None else bias.to(y.dtype)] if self.return_bias else []

    def _projection(self, is_first_microbatch: bool | None, interleaving: Interleaving | None = None) -> Projection:
        return Projection(
            [getattr(self, name) for name in self.weight_names],
            () if self.return_bias else self._biases(),
            self._scalers[0],
            is_first_microbatch,
            self.fuse_wgrad_accumulation,
            self._is_sharded(),
            self._is_transposed,
            interleaving,
        )

    def _project(
        self, x: Tensor, first: bool | None, norm: Norm | None = None, shows_norm: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Gives y, and the GEMM's input: this rank's rows, and all."""
        if shortcut := self._shortcut_for(x, first):
            return shortcut.run(x, self.training), x, x
        dtype, projection = dtype_for(x, self._first_weight()), self._projection(first)
        check_cols("the input", x, projection.inputs)
        route = self._route(x, dtype)
        own, whole, norm = self._enter(route, x, norm, self.parallel_mode == "column", shows_norm)
        if self.parallel_mode != "row" or self.tp_size == 1:
            y = route.linear(whole, projection, norm).to(dtype)
            if not shows_norm:
                self._remember(route, x, y, first)
            return y, own, whole
        bias, projection.biases = None if self.return_bias else self._bias(), ()
        return self._leave(route.linear(whole, projection, norm), bias).to(dtype), own, whole


class Linear(Projecting):
    """y = x · weightᵀ + bias. With `return_bias`, it gives the bias beside y and does not add it."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        sequence_parallel: bool = False,
        fuse_wgrad_accumulation: bool = False,
        tp_group: Any = None,
        tp_size: int = 1,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        rng_tracker_name: str | None = None,
        init_method: Initializer | None = None,
        bias: bool = True,
        return_bias: bool = False,
        params_dtype: torch.dtype | None = None,
        parallel_mode: str | None = None,
        parameters_split: Split = None,
        device: Device = "cuda",
        ub_overlap_ag: bool = False,
        ub_overlap_rs: bool = False,
        ub_overlap_rs_dgrad: bool = False,
        ub_bulk_dgrad: bool = False,
        ub_bulk_wgrad: bool = False,
        ub_name: str | None = None,
        delay_wgrad_compute: bool = False,
        symmetric_ar_type: str | None = None,
        save_original_input: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        refuse(ub_overlap_ag=ub_overlap_ag, ub_overlap_rs=ub_overlap_rs, ub_overlap_rs_dgrad=ub_overlap_rs_dgrad)
        refuse(ub_bulk_dgrad=ub_bulk_dgrad, ub_bulk_wgrad=ub_bulk_wgrad)
        refuse(delay_wgrad_compute=delay_wgrad_compute, symmetric_ar_type=symmetric_ar_type)
        self._join(tp_group, tp_size, sequence_parallel)
        self.fuse_wgrad_accumulation, self.return_bias = fuse_wgrad_accumulation, return_bias
        self.get_rng_state_tracker, self.rng_tracker_name = get_rng_state_tracker, rng_tracker_name
        self.init_method, self.parallel_mode, self.name = init_method, parallel_mode, name
        self.ub_name, self.save_original_input = ub_name, save_original_input
        self._add_linear(in_features, out_features, bias, parameters_split, dtype=params_dtype, device=device)
        self.reset_parameters(defer_init=self._first_weight().is_meta)

    @never_compiled
    def forward(
        self, inp: Tensor, is_first_microbatch: bool | None = None, fp8_output: bool = False, fp8_grad: bool = False
    ) -> Any:
        """`is_first_microbatch=False` reuses the FP8 weight of the last call that had True."""
        refuse(fp8_output=fp8_output, fp8_grad=fp8_grad)
        y = self._project(inp, is_first_microbatch)[0]
        return results(y, *self._returned_bias(y))


class LayerNormLinear(Projecting, Normalizing):
    """A norm and a linear layer. It gives y, then the bias and the norm's output if they are asked for."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        eps: float = 1e-5,
        sequence_parallel: bool = False,
        fuse_wgrad_accumulation: bool = False,
        tp_group: Any = None,
        tp_size: int = 1,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        init_method: Initializer | None = None,
        bias: bool = True,
        normalization: str = "LayerNorm",
        return_bias: bool = False,
        params_dtype: torch.dtype | None = None,
        parallel_mode: str | None = None,
        return_layernorm_output: bool = False,
        return_layernorm_output_gathered: bool = False,
        parameters_split: Split = None,
        zero_centered_gamma: bool = False,
        device: Device = "cuda",
        ub_overlap_ag: bool = False,
        ub_overlap_rs: bool = False,
        ub_overlap_rs_dgrad: bool = False,
        ub_bulk_wgrad: bool = False,
        ub_bulk_dgrad: bool = False,
        ub_name: str | None = None,
        delay_wgrad_compute: bool = False,
        symmetric_ar_type: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        refuse(ub_overlap_ag=ub_overlap_ag, ub_overlap_rs=ub_overlap_rs, ub_overlap_rs_dgrad=ub_overlap_rs_dgrad)
        refuse(ub_bulk_dgrad=ub_bulk_dgrad, ub_bulk_wgrad=ub_bulk_wgrad)
        refuse(delay_wgrad_compute=delay_wgrad_compute, symmetric_ar_type=symmetric_ar_type)
        check_choice("parallel_mode", parallel_mode, (None, "column"))
        check_count("in_features", in_features)
        self._join(tp_group, tp_size, sequence_parallel)
        self.fuse_wgrad_accumulation, self.return_bias = fuse_wgrad_accumulation, return_bias
        self.return_layernorm_output = return_layernorm_output
        self.return_layernorm_output_gathered = return_layernorm_output_gathered
        self.get_rng_state_tracker, self.init_method = get_rng_state_tracker, init_method
        self.parallel_mode, self.name, self.ub_name = parallel_mode, name, ub_name
        self._add_norm(in_features, normalization, eps, zero_centered_gamma, dtype=params_dtype, device=device)
        self._add_linear(in_features, out_features, bias, parameters_split, dtype=params_dtype, device=device)
        self.reset_parameters(defer_init=self._first_weight().is_meta)

    def reset_parameters(self, defer_init: bool = False) -> None:
        if defer_init:
            return
        self._materialize()
        self.reset_layer_norm_parameters()
        super().reset_parameters()

    @never_compiled
    def forward(
        self, inp: Tensor, is_first_microbatch: bool | None = None, fp8_output: bool = False, fp8_grad: bool = False
    ) -> Any:
        refuse(fp8_output=fp8_output, fp8_grad=fp8_grad)
        y, own, whole = self._project(inp, is_first_microbatch, self._norm(), self.return_layernorm_output)
        return results(y, *self._returned_bias(y), *self._norm_outputs(own, whole, y.dtype))
