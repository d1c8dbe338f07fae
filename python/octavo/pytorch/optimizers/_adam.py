"""Adam in FP32, for weights and moments that may be stored in less."""

import collections
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._arguments import check_choice, refuse
from .._float8 import Float8Tensor

_MOMENTS = ("exp_avg", "exp_avg_sq")
_MASTER = "master_param"


def _joined(high: Tensor, remainder: Tensor) -> Tensor:
    """FP32, from its rounding to BF16 and the int16 that this left over."""
    return (high.float().view(torch.int32) + remainder).view(torch.float32)


def _split(master: Tensor, high: Tensor, remainder: Tensor) -> None:
    bits = master.view(torch.int32)
    # Halves round away from zero, so that the rest always fits. A NaN's bits could carry into its sign.
    rounded = torch.where(master.isnan(), bits, bits + 0x8000) & -0x10000
    high.copy_(rounded.view(torch.float32))
    remainder.copy_(bits - rounded)


class FusedAdam(torch.optim.Optimizer):
    """AdamW, or with `adam_w_mode=False` Adam with an L2 penalty. A group's parameters share one count of steps.

    With `master_weights` it keeps an FP32 copy of each parameter. One that is held in FP8 always gets that.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        bias_correction: bool = True,
        adam_w_mode: bool = True,
        capturable: bool = False,
        master_weights: bool = False,
        master_weight_dtype: torch.dtype = torch.float32,
        exp_avg_dtype: torch.dtype = torch.float32,
        exp_avg_sq_dtype: torch.dtype = torch.float32,
        use_decoupled_grad: bool = False,
        store_param_remainders: bool = False,
        set_grad_none: bool | None = None,
    ) -> None:
        refuse(amsgrad=amsgrad)
        check_choice("master_weight_dtype", master_weight_dtype, (torch.float32,))
        check_choice("exp_avg_dtype", exp_avg_dtype, (torch.float32, torch.bfloat16))
        check_choice("exp_avg_sq_dtype", exp_avg_sq_dtype, (torch.float32, torch.bfloat16))
        if min(lr, eps, weight_decay) < 0 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError("lr, eps and weight_decay must not be negative, and betas must be from 0 to below 1")
        self.adam_w_mode, self.capturable, self.master_weights = adam_w_mode, capturable, master_weights
        self.use_decoupled_grad, self.set_grad_none = use_decoupled_grad, set_grad_none is not False
        self.store_param_remainders = store_param_remainders and master_weights
        self.exp_avg_dtype, self.exp_avg_sq_dtype = exp_avg_dtype, exp_avg_sq_dtype
        defaults = {"lr": lr, "bias_correction": bias_correction, "betas": betas, "eps": eps}
        super().__init__(params, defaults | {"weight_decay": weight_decay})

    def __getstate__(self) -> dict[str, Any]:
        """The base class keeps only its own attributes."""
        options = "adam_w_mode capturable master_weights use_decoupled_grad set_grad_none store_param_remainders"
        names = [*options.split(), "exp_avg_dtype", "exp_avg_sq_dtype"]
        return super().__getstate__() | {name: getattr(self, name) for name in names}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if any(isinstance(one, Float8Tensor) and not one.is_whole for one in param_group["params"]):
            raise NotImplementedError(
                "FusedAdam cannot update a shard of an FP8 weight, whose scale other ranks share; in Megatron, turn "
                "off use_precision_aware_optimizer or choose the tensorwise recipe"
            )
        if self.capturable and param_group["params"]:  # a graph reads them anew at each replay
            device = param_group["params"][0].device
            param_group["lr"] = torch.tensor(float(param_group["lr"]), dtype=torch.float32, device=device)
            param_group["step"] = torch.zeros((), dtype=torch.float32, device=device)

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        set_to_none = self.set_grad_none if set_to_none is None else set_to_none
        if not self.use_decoupled_grad:
            return super().zero_grad(set_to_none)
        for parameter in self._parameters():
            grad = self._grad_of(parameter)
            vars(parameter)["decoupled_grad"] = None if set_to_none or grad is None else grad.zero_()
        return None

    @torch.no_grad()
    def initialize_state(self, param: Tensor, store_param_remainders: bool | None = None) -> None:
        state = self.state[param]
        for name in _MOMENTS:
            state[name] = torch.zeros(param.shape, dtype=self._dtype_of(param, name), device=param.device)
        if self._dtype_of(param, _MASTER) == torch.int16:
            state[_MASTER] = torch.zeros(param.shape, dtype=torch.int16, device=param.device)
        elif isinstance(param, Float8Tensor):
            initial = param.float() if param.codes.initial is None else param.codes.initial
            state[_MASTER] = initial.to(param.device, torch.float32, copy=True)
        elif self.master_weights:
            state[_MASTER] = param.to(torch.float32, copy=True, memory_format=torch.contiguous_format)

    def get_unscaled_state(self, param: Tensor, state_name: str) -> Tensor:
        """FP32, but for remainders."""
        state: Tensor = self.state[param][state_name]
        return state.float() if state.is_floating_point() else state

    def set_scaled_state(self, param: Tensor, state_name: str, unscaled_state: Tensor) -> None:
        state, dtype = self.state[param], self._dtype_of(param, state_name)
        if unscaled_state.shape != param.shape or unscaled_state.is_floating_point() != dtype.is_floating_point:
            raise ValueError(f"{state_name} is of another parameter, or of another store_param_remainders")
        if state_name not in state:
            state[state_name] = torch.empty(param.shape, dtype=dtype, device=param.device)
        state[state_name].copy_(unscaled_state)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The base class would round each state to its parameter's dtype."""
        super().load_state_dict(state_dict | {"state": {}})
        keys = itertools.chain.from_iterable(group["params"] for group in state_dict["param_groups"])
        for key, parameter in zip(keys, self._parameters(), strict=True):
            for name, value in state_dict["state"].get(key, {}).items():
                if name in (*_MOMENTS, _MASTER) and value is not None:
                    self.set_scaled_state(parameter, name, value)
        for group in self.param_groups if self.capturable else ():
            for name in ("lr", "step") if group["params"] else ():
                group[name] = torch.tensor(float(group.get(name, 0)), device=group["params"][0].device)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            if not group["params"]:
                continue
            group.setdefault("step", 0)
            group["step"] += 1
            in_place: dict[torch.device, list[list[Tensor]]] = collections.defaultdict(list)
            for parameter in group["params"]:
                if (grad := self._grad_of(parameter)) is None:
                    continue
                if not self.state[parameter]:
                    self.initialize_state(parameter)
                state = self.state[parameter]
                tensors = [state.get(_MASTER, parameter), grad, *(state[name] for name in _MOMENTS)]
                if _MASTER not in state and all(one.dtype == torch.float32 and one.is_contiguous() for one in tensors):
                    in_place[parameter.device].append(tensors)
                else:
                    self._step_on_copies(group, parameter, tensors)
            for batch in in_place.values():
                self._run(group, batch)
        return loss

    def _step_on_copies(self, group: dict[str, Any], parameter: Tensor, tensors: list[Tensor]) -> None:
        """One parameter at a time, so that the FP32 copies stay small."""
        stored, has_remainders = tensors[0], tensors[0].dtype == torch.int16
        copies = [
            one.float().contiguous() for one in (_joined(parameter, stored) if has_remainders else stored, *tensors[1:])
        ]
        self._run(group, [copies])
        _split(copies[0], parameter, stored) if has_remainders else parameter.copy_(copies[0])
        for moment, copy in zip(tensors[2:], copies[2:], strict=True):
            moment.copy_(copy)

    def _run(self, group: dict[str, Any], batch: list[list[Tensor]]) -> None:
        weights, grads, means, squares = map(list, zip(*batch, strict=True))
        step = group["step"] if group.get("bias_correction", True) else 1e30  # where both corrections are 1
        if not isinstance(step, Tensor):
            step = torch.full((), step, dtype=torch.float32, device=weights[0].device)
        kernel = torch._fused_adamw_ if self.adam_w_mode else torch._fused_adam_
        options = {"lr": group["lr"], "weight_decay": group["weight_decay"], "eps": group["eps"]}
        options |= {"beta1": group["betas"][0], "beta2": group["betas"][1], "amsgrad": False, "maximize": False}
        kernel(weights, grads, means, squares, [], [step] * len(batch), **options)
        torch.autograd.graph.increment_version(weights)  # the kernel does not, and a kept FP8 cast goes by it

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _grad_of(self, parameter: Tensor) -> Tensor | None:
        return getattr(parameter, "decoupled_grad", None) if self.use_decoupled_grad else parameter.grad

    def _dtype_of(self, parameter: Tensor, name: str) -> torch.dtype:
        if name != _MASTER:
            return self.exp_avg_dtype if name == "exp_avg" else self.exp_avg_sq_dtype
        is_bf16 = parameter.dtype == torch.bfloat16 and not isinstance(parameter, Float8Tensor)
        return torch.int16 if self.store_param_remainders and is_bf16 else torch.float32
