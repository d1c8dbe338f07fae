"""What the layers share: tensor-parallel groups, how parameters start, and the scaling state in `state_dict`."""

import contextlib
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .._arguments import check_choice, check_count, refuse
from .._structs import NORMS
from ._autocast import Settings, calibration
from ._devices import Device, home, notice
from ._float8 import Float8Tensor
from ._layer import Norm
from ._model_init import Storage, storage
from ._parallel import after_rows, before_columns
from ._route import Route
from ._scaler import Scaler, is_own_state, restore_state, stored_state
from ._shortcut import Shortcut, forget_shortcuts
from ._stand_in import mark_as_stand_in

Initializer = Callable[[Tensor], object]
STATE_KEY = "_extra_state"


def new_parameter(*shape: int, dtype: torch.dtype | None, device: Device) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, dtype=dtype, device=home(device)))


def forked_rng(get_tracker: Callable[[], Any] | None, name: str | None = None) -> Any:
    """Megatron's tracker gives each tensor-parallel rank random numbers of its own."""
    if get_tracker is None:
        return contextlib.nullcontext()
    return get_tracker().fork() if name is None else get_tracker().fork(name)


def mark_as_split(parameter: Tensor, dimension: int) -> None:
    """As Megatron reads it."""
    parameter.__dict__.update(tensor_model_parallel=True, partition_dim=dimension, partition_stride=1)


class Module(nn.Module):
    """It skips Transformer Engine's pickled state, which that library stores for most of its modules."""

    tp_group: Any = None
    tp_size = 1
    sequence_parallel = False
    _default = Settings()  # outside any autocast
    _scalers: tuple[Scaler, ...] = ()  # one for each of its own GEMMs
    _shortcut: Shortcut | None = None

    def __init__(self) -> None:
        super().__init__()
        mark_as_stand_in(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dict__ or self.__dict__[name] is not value:
            forget_shortcuts()
            self.__dict__.pop("_shortcut", None)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        forget_shortcuts()
        super().__delattr__(name)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.__dict__.pop("_shortcut", None)  # or it would keep any parameters that this replaces
        return super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]

    def _materialize(self) -> None:
        """Gives its own tensors that are on the meta device memory on the default one."""

        def real(tensor: Tensor) -> Tensor:
            return torch.empty_like(tensor, device=home(None)) if tensor.is_meta else tensor

        if any(tensor.is_meta for tensor in (*self.parameters(recurse=False), *self.buffers(recurse=False))):
            self._apply(real, recurse=False)
            absent_biases = {name: real(value) for name, value in vars(self).items() if isinstance(value, Tensor)}
            vars(self).update(absent_biases)
            for scaler in self._scalers:
                scaler.reset()

    def _shortcut_for(self, x: object, options: object) -> Shortcut | None:
        shortcut = None if calibration() else self._shortcut
        if shortcut is None or shortcut.suits(self, x, options):
            return shortcut
        self.__dict__.pop("_shortcut", None)  # or it might keep parameters that an inner module has given up
        return None

    def _remember(self, route: Route, x: Tensor, y: Tensor, options: object, default: Settings | None = None) -> None:
        """For a call that gave just what its route's last layer makes of `x`, if that ran one."""
        is_wrapped = "forward" in self.__dict__  # as by Accelerate, which takes the parameters away after each call
        is_usual = self.tp_size == 1 and not is_wrapped and not calibration()
        if route.layer is not None and y.dtype == route.dtype and is_usual:
            shortcut = Shortcut(self, route.layer, x, options, route.dtype, default or self._default)
            self.__dict__["_shortcut"] = shortcut if shortcut.is_sound else None

    def _join(self, tp_group: Any, tp_size: int, sequence_parallel: bool) -> None:
        check_count("tp_size", tp_size)
        self.tp_group = tp_group
        self.tp_size = tp_size if tp_group is None else dist.get_world_size(tp_group)
        self.sequence_parallel = self.tp_size > 1 and sequence_parallel

    def set_tensor_parallel_group(self, tp_group: Any) -> None:
        """For a layer that was made with `tp_size` alone, and for those inside it."""
        size = 1 if tp_group is None else dist.get_world_size(tp_group)
        if size != self.tp_size:
            raise ValueError(f"the group has {size} ranks, and the layer was made with tp_size={self.tp_size}")
        for module in self.modules():
            if isinstance(module, Module):
                module.tp_group = tp_group

    def set_context_parallel_group(
        self, cp_group: Any, cp_global_ranks: Any, cp_stream: Any, cp_comm_type: str = "p2p"
    ) -> None:
        refuse(cp_group=cp_group)

    def _group(self) -> Any:
        if self.tp_group is None:
            raise RuntimeError(f"tp_size is {self.tp_size}; pass tp_group, or call set_tensor_parallel_group first")
        return self.tp_group

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        key = prefix + STATE_KEY
        if key in state and not is_own_state(state[key]):
            del state[key]  # from a copy, which load_state_dict made
            notice("skipped an unknown _extra_state, such as Transformer Engine's; FP8 scales are calibrated anew.")
        super()._load_from_state_dict(state, prefix, *rest)


class Fp8Module(Module):
    """A layer with GEMMs."""

    fuse_wgrad_accumulation = False
    init_method: Initializer | None = None
    get_rng_state_tracker: Callable[[], Any] | None = None
    rng_tracker_name: str | None = None
    _storage: Storage | None = None  # of its weights, if that is FP8
    _borrows_scaler = False

    def __init__(self) -> None:
        super().__init__()
        self._storage = storage.get()

    @property
    def primary_weights_in_fp8(self) -> bool:
        return self._storage is not None

    def _replicate_for_data_parallel(self) -> NoReturn:
        raise RuntimeError("nn.DataParallel's copies would share one scaling state; start with torchrun, and use DDP")

    def get_extra_state(self) -> Tensor:
        return stored_state(self._scalers)

    def set_extra_state(self, state: Tensor) -> None:
        if not self._borrows_scaler:
            return restore_state(self._scalers, state)
        restore_state([own := Scaler()], state)
        return self._scalers[0].widen(own)

    def _borrow_scaler(self, lender: "Fp8Module") -> None:
        """Of an earlier layer with the same input, so that one GEMM can stand for both."""
        if self._scalers[0] is not lender._scalers[0]:
            lender._scalers[0].widen(self._scalers[0])
            self._scalers, self._borrows_scaler = lender._scalers, True

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        key = prefix + STATE_KEY
        missing, errors = rest[2], rest[4]
        if not is_own_state(state.get(key)) and any(prefix + name in state for name in self._parameters):
            for scaler in self._scalers:
                scaler.reset()
        for scaler in self._scalers:
            scaler.cast_weight = None
        try:
            super()._load_from_state_dict(state, prefix, *rest)
        except ValueError as error:
            errors.append(f"cannot read the scaling state {key}: {error}. Without that key, it is calibrated anew.")
        if key in missing:
            missing.remove(key)

    def _route(self, x: Tensor, dtype: torch.dtype) -> Route:
        return Route.of(x, dtype, self._scalers, self.training, self._default)

    def _is_sharded(self) -> bool:
        """By FSDP, or by DeepSpeed's ZeRO 3."""
        is_in_zero = any(hasattr(parameter, "ds_id") for parameter in self._parameters.values())
        return is_in_zero or bool(self.__dict__.get("_is_fsdp_managed_module"))

    def _start_weight(self, name: str, method: Initializer | None, split_dimension: int) -> None:
        weight: Tensor = getattr(self, name)
        with torch.no_grad(), forked_rng(self.get_rng_state_tracker, self.rng_tracker_name):
            values = weight.dequantize() if isinstance(weight, Float8Tensor) else weight
            values.normal_(0, 0.023) if method is None else method(values)
            if self._storage is not None:
                setattr(self, name, weight := self._storage.parameter(weight, values))
            elif values is not weight:
                weight.copy_(values)
        mark_as_split(weight, split_dimension)

    def _start_bias(self, bias: Tensor, is_split: bool) -> None:
        nn.init.zeros_(bias)
        if is_split:
            mark_as_split(bias, 0)
        else:
            bias.__dict__["sequence_parallel"] = self.sequence_parallel

    def _enter(
        self, route: Route, x: Tensor, norm: Norm | None, is_split: bool, shows_norm: bool
    ) -> tuple[Tensor, Tensor, Norm | None]:
        """Gives this rank's rows, the rows of the first GEMM, and the norm if that GEMM's kernel is still to run it."""
        is_split = is_split and self.tp_size > 1
        if norm is not None and (is_split or shows_norm):
            x, norm = route.norm(x, norm), None
        return x, before_columns(x, self._group(), self.sequence_parallel) if is_split else x, norm

    def _leave(self, y: Tensor, bias: Tensor | None) -> Tensor:
        """After a GEMM whose inputs the ranks divide."""
        y = after_rows(y, self._group(), self.sequence_parallel)
        return y if bias is None else y + bias.to(y.dtype)


class Normalizing(Fp8Module):
    """One with a norm before its first GEMM."""

    layer_norm_weight: nn.Parameter
    layer_norm_bias: nn.Parameter | None
    return_layernorm_output = False
    return_layernorm_output_gathered = False

    def _add_norm(self, size: int, kind: str, eps: float, zero_centered: bool, **place: Any) -> None:
        check_choice("normalization", kind, NORMS)
        self.normalization, self.eps, self.zero_centered_gamma = kind, eps, zero_centered
        self.layer_norm_weight = new_parameter(size, **place)
        self.layer_norm_bias = new_parameter(size, **place) if kind == "LayerNorm" else None

    def reset_layer_norm_parameters(self) -> None:
        start_norm(self._norm(), self.sequence_parallel)

    def _norm(self) -> Norm:
        return Norm(
            self.normalization, self.eps, self.layer_norm_weight, self.layer_norm_bias, self.zero_centered_gamma
        )

    def _norm_outputs(self, own: Tensor, gathered: Tensor, dtype: torch.dtype) -> list[Tensor]:
        if not self.return_layernorm_output:
            return []
        return [(gathered if self.return_layernorm_output_gathered and self.sequence_parallel else own).to(dtype)]


def start_norm(norm: Norm, sequence_parallel: bool) -> None:
    for parameter, value in ((norm.gain, float(not norm.is_zero_centered)), (norm.bias, 0)):
        if parameter is not None:
            nn.init.constant_(parameter, value)
            parameter.__dict__["sequence_parallel"] = sequence_parallel


def results(y: Tensor, *others: Tensor) -> Any:
    return (y, *others) if others else y
