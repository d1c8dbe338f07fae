"""The linear layers of a mixture's experts, and the padding of their rows."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .._arguments import check_choice, check_count, refuse
from .._structs import PADDING
from ._abi import never_compiled
from ._autocast import calibration
from ._base import STATE_KEY, Fp8Module, Initializer, new_parameter
from ._devices import Device
from ._grouped_gemm import Groups, suits_grouped_gemm
from ._projection import Projection
from ._route import Route, check_cols, check_floats, check_tensor, dtype_for
from ._scaler import Scaler, stored_state

# Megatron unpickles a grouped layer's _extra_state unless it is empty, so the scales have a key of their own.
_SCALES_KEY = "_scaling_state"
Splits = Sequence[int] | Tensor


def _counts(m_splits: Splits, groups: int) -> list[int]:
    counts = m_splits.tolist() if isinstance(m_splits, Tensor) else list(m_splits)
    if len(counts) != groups or min(counts) < 0:
        raise ValueError(f"m_splits is {counts}, and must have a count of rows for each of the {groups} GEMMs")
    return counts


def _check_rows(rows: Tensor, counts: list[int]) -> None:
    if sum(counts) != len(rows):
        raise ValueError(f"m_splits accounts for {sum(counts)} rows, and the input has {len(rows)}")


def _parts(rows: Tensor, counts: list[int]) -> Sequence[Tensor]:
    _check_rows(rows, counts)
    return rows.split_with_sizes(counts)


class GroupedLinear(Fp8Module):
    """A linear layer for each run of rows. With `return_bias`, it gives the list of biases beside y."""

    # Megatron reads these to learn whether _extra_state holds scales.
    fp8 = fp8_calibration = False
    fp8_meta: ClassVar[dict[str, Any]] = {"fp8_checkpoint": False}

    def __init__(
        self,
        num_gemms: int,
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
        device: Device = "cuda",
        ub_overlap_rs: bool = False,
        ub_overlap_ag: bool = False,
        ub_name: str | None = None,
        delay_wgrad_compute: bool = False,
        save_original_input: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        refuse(ub_overlap_rs=ub_overlap_rs, ub_overlap_ag=ub_overlap_ag, delay_wgrad_compute=delay_wgrad_compute)
        check_choice("parallel_mode", parallel_mode, (None, "column", "row"))
        for label, count in (("num_gemms", num_gemms), ("in_features", in_features), ("out_features", out_features)):
            check_count(label, count)
        self._join(tp_group, tp_size, sequence_parallel)
        if self.tp_size > 1:
            raise ValueError("GroupedLinear runs no collectives; give it this rank's sizes, with tp_size=1")
        self.num_gemms, self.in_features, self.out_features = num_gemms, in_features, out_features
        self.use_bias, self.return_bias, self.fuse_wgrad_accumulation = bias, return_bias, fuse_wgrad_accumulation
        self.get_rng_state_tracker, self.rng_tracker_name = get_rng_state_tracker, rng_tracker_name
        self.init_method, self.parallel_mode, self.name = init_method, parallel_mode, name
        self.ub_name, self.save_original_input = ub_name, save_original_input
        self._scalers = tuple(Scaler() for _ in range(num_gemms))
        for index in range(num_gemms):
            weight = new_parameter(out_features, in_features, dtype=params_dtype, device=device)
            vector = new_parameter(out_features if bias else 0, dtype=params_dtype, device=device)
            setattr(self, f"weight{index}", weight)
            setattr(self, f"bias{index}", vector if bias else vector.detach())
        self.reset_parameters(defer_init=weight.is_meta)

    def reset_parameters(self, defer_init: bool = False) -> None:
        if defer_init:
            return
        self._materialize()
        for index in range(self.num_gemms):
            self._start_weight(f"weight{index}", self.init_method, int(self.parallel_mode == "row"))
            if self.use_bias:
                self._start_bias(getattr(self, f"bias{index}"), self.parallel_mode == "column")

    def extra_repr(self) -> str:
        return f"{self.num_gemms}, {self.in_features}, {self.out_features}, bias={self.use_bias}"

    def init_fp8_metadata(self, num_gemms: int = 1) -> None:
        """Megatron calls it before loading. The scalers exist from the start, so only their number can be wrong."""
        check_choice("num_gemms", num_gemms, (self.num_gemms,))

    def get_extra_state(self) -> Tensor:
        return torch.empty(0, dtype=torch.uint8, device="cpu")

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + _SCALES_KEY] = stored_state(self._scalers)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        state.pop(prefix + STATE_KEY, None)
        if prefix + _SCALES_KEY in state:
            state[prefix + STATE_KEY] = state.pop(prefix + _SCALES_KEY)
        super()._load_from_state_dict(state, prefix, *rest)

    @never_compiled
    def forward(self, inp: Tensor, m_splits: Splits, is_first_microbatch: bool | None = None) -> Any:
        weights, biases = (
            [getattr(self, f"{kind}{at}") for at in range(self.num_gemms)] for kind in ("weight", "bias")
        )
        dtype = dtype_for(inp, weights[0])
        check_cols("the input", inp, self.in_features)
        rows, counts = inp.reshape(-1, self.in_features), _counts(m_splits, self.num_gemms)
        added = biases if self.use_bias and not self.return_bias else []
        options = is_first_microbatch, self.fuse_wgrad_accumulation, self._is_sharded()
        is_grouped = not self._is_sharded() and suits_grouped_gemm(weights, dtype)
        if is_grouped and len(rows) and not calibration():
            y = self._at_once(rows.to(dtype), counts, Projection(weights, added, self._scalers[0], *options))
        else:
            outputs = []
            for at, part in enumerate(_parts(rows, counts)):
                scaler = self._scalers[0 if is_grouped else at]  # ranks must agree on which scalers are in use
                projection = Projection([weights[at]], added[at : at + 1], scaler, *options)
                outputs.append(Route.of(part, dtype, (scaler,), self.training, self._default).linear(part, projection))
            y = torch.cat(outputs)
        y = y.to(dtype).view(*inp.shape[:-1], self.out_features)
        return (y, [bias.to(dtype) for bias in biases]) if self.return_bias else y

    def _at_once(self, rows: Tensor, counts: list[int], stack: Projection) -> Tensor:
        _check_rows(rows, counts)
        shape = self.out_features, self.in_features
        for name, tensors, wanted in (("weight", stack.weights, shape), ("bias", stack.biases, shape[:1])):
            for one in tensors:  # users may replace them, and the kernels trust the shapes that they are given
                if check_floats(f"the {name}", one, rows.device).shape != wanted:
                    raise ValueError(f"the {name} has the shape {tuple(one.shape)}, and must have {wanted}")
        casting = Route.of(rows, rows.dtype, (stack.scaler,), self.training, self._default).casting
        y, row_experts = Groups(stack, counts, casting).run(rows)
        return y + torch.stack(list(stack.biases)).float().index_select(0, row_experts) if stack.biases else y


class _Padding(nn.Module):
    def __init__(self, num_gemms: int, align_size: int | None = None) -> None:
        super().__init__()
        self.num_gemms, self.align_size = num_gemms, PADDING if align_size is None else align_size
        check_count("num_gemms", num_gemms)
        check_count("align_size", self.align_size)

    def _sizes(self, m_splits: Splits) -> tuple[list[int], list[int]]:
        """Without the padding, and with it."""
        counts = _counts(m_splits, self.num_gemms)
        return counts, [count + -count % self.align_size for count in counts]


class Fp8Padding(_Padding):
    """Pads each run of rows with zeros to a multiple of `align_size`. GroupedLinear itself takes any counts."""

    def forward(self, inp: Tensor, m_splits: Splits) -> tuple[Tensor, list[int]]:
        counts, padded = self._sizes(m_splits)
        parts = _parts(check_tensor("the input", inp), counts)
        if counts == padded:
            return inp, padded
        zeros = inp.new_zeros(self.align_size, *inp.shape[1:])
        return torch.cat([one for part in parts for one in (part, zeros[: -len(part) % self.align_size])]), padded


class Fp8Unpadding(_Padding):
    """The way back. `m_splits` has the counts without the padding."""

    def forward(self, inp: Tensor, m_splits: Splits) -> Tensor:
        counts, padded = self._sizes(m_splits)
        parts = _parts(check_tensor("the input", inp), padded)
        return inp if counts == padded else torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])
