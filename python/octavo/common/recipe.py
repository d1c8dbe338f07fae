"""How tensors get their FP8 scales. Names and defaults are Transformer Engine's."""

import copy
import enum
import functools
import operator
import warnings
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple, TypeVar

from .._arguments import absent, check_choice, check_count, refuse

__all__ = [
    "CustomRecipe",
    "DelayedScaling",
    "Float8BlockScaling",
    "Float8CurrentScaling",
    "Format",
    "MMParams",
    "MXFP8BlockScaling",
    "NVFP4BlockScaling",
    "Recipe",
]

MXFP8BlockScaling, NVFP4BlockScaling = absent("MXFP8BlockScaling"), absent("NVFP4BlockScaling")
CustomRecipe = absent("CustomRecipe")


class _Largest(NamedTuple):
    max_fwd: float
    max_bwd: float


class Format(enum.Enum):
    """HYBRID is E4M3 forward and E5M2 backward. No recipe takes E5M2 in both directions."""

    E4M3 = _Largest(448, 448)
    E5M2 = _Largest(57344, 57344)
    HYBRID = _Largest(448, 57344)


@dataclass(frozen=True)
class MMParams:
    """Without a split accumulator, an H100 sums about 6% faster and keeps about 14 bits."""

    use_split_accumulator: bool = True


_FAST, _FULL = MMParams(use_split_accumulator=False), MMParams()


class Recipe:
    """The base of the three recipes."""

    fp8_format: Format
    fp8_gemm_fprop: MMParams
    fp8_gemm_dgrad: MMParams
    fp8_gemm_wgrad: MMParams
    fp8_dpa: bool
    fp8_mha: bool
    backward_override: None

    def __post_init__(self) -> None:
        check_choice("fp8_format", self.fp8_format, (Format.HYBRID, Format.E4M3))
        refuse(fp8_dpa=self.fp8_dpa, fp8_mha=self.fp8_mha, backward_override=self.backward_override)
        if not all(
            isinstance(one, MMParams) for one in (self.fp8_gemm_fprop, self.fp8_gemm_dgrad, self.fp8_gemm_wgrad)
        ):
            raise TypeError("fp8_gemm_fprop, fp8_gemm_dgrad and fp8_gemm_wgrad must be MMParams")

    def delayed(self) -> bool:
        return isinstance(self, DelayedScaling)

    def float8_current_scaling(self) -> bool:
        return isinstance(self, Float8CurrentScaling)

    def float8_per_tensor_scaling(self) -> bool:
        return not self.float8_block_scaling()

    def float8_block_scaling(self) -> bool:
        return isinstance(self, Float8BlockScaling)

    def mxfp8(self) -> bool:
        return False

    def nvfp4(self) -> bool:
        return False

    def custom(self) -> bool:
        return False


_Kind = TypeVar("_Kind", bound=type[Any])


def _asks_for_nothing(name: str, value: Any) -> bool:
    """Accelerate and Megatron pass these: two options of Transformer Engine 1, and two of a layer."""
    if name == "override_linear_precision":
        return not any(value or ())
    return value == 1 if name == "interval" else name in ("params_dtype", "device")


def _ignoring_other_keywords(kind: _Kind) -> _Kind:
    """Transformer Engine's recipes do, and frameworks count on it. A misspelt option at least gets a warning."""
    initialize, names = kind.__init__, {field.name for field in fields(kind)}

    @functools.wraps(initialize)
    def initialize_known(self: Recipe, *args: Any, **kwargs: Any) -> None:
        for name, value in kwargs.items():
            if name not in names and not _asks_for_nothing(name, value):
                warnings.warn(f"{kind.__name__} has no option {name}, and ignores {name}={value!r}", stacklevel=2)
        initialize(self, *args, **{name: value for name, value in kwargs.items() if name in names})

    kind.__init__ = initialize_known
    return kind


@_ignoring_other_keywords
@dataclass
class DelayedScaling(Recipe):
    """A scale for each tensor, from the amaxes of earlier passes. `margin` is headroom, in powers of two."""

    margin: int = 0
    fp8_format: Format = Format.HYBRID
    amax_history_len: int = 1024
    amax_compute_algo: Literal["max", "most_recent"] = "max"
    scaling_factor_compute_algo: None = None
    reduce_amax: bool = True
    fp8_dpa: bool = False
    fp8_mha: bool = False
    fp8_gemm_fprop: MMParams = _FAST
    fp8_gemm_dgrad: MMParams = _FAST
    fp8_gemm_wgrad: MMParams = _FULL
    backward_override: None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse(scaling_factor_compute_algo=self.scaling_factor_compute_algo)
        check_choice("amax_compute_algo", self.amax_compute_algo, ("max", "most_recent"))
        check_count("amax_history_len", self.amax_history_len)
        check_count("margin", self.margin, least=0, most=64)


@_ignoring_other_keywords
@dataclass
class Float8CurrentScaling(Recipe):
    """A scale for each tensor, from its own amax."""

    use_power_2_scales: bool = False
    fp8_format: Format = Format.HYBRID
    fp8_gemm_fprop: MMParams = _FAST
    fp8_gemm_dgrad: MMParams = _FULL
    fp8_gemm_wgrad: MMParams = _FULL
    fp8_dpa: bool = False
    fp8_mha: bool = False
    backward_override: None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse(use_power_2_scales=self.use_power_2_scales)


@_ignoring_other_keywords
@dataclass
class Float8BlockScaling(Recipe):
    """A power of two for each 1 × 128 of activations and gradients, and each 128 × 128 of weights."""

    use_f32_scales: bool = False
    fp8_format: Format = Format.E4M3
    x_block_scaling_dim: int = 1
    w_block_scaling_dim: int = 2
    grad_block_scaling_dim: int = 1
    fp8_gemm_fprop: MMParams = _FULL
    fp8_gemm_dgrad: MMParams = _FULL
    fp8_gemm_wgrad: MMParams = _FULL
    fp8_dpa: bool = False
    fp8_mha: bool = False
    backward_override: None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse(
            use_f32_scales=self.use_f32_scales,
            x_block_scaling_dim=self.x_block_scaling_dim,
            w_block_scaling_dim=self.w_block_scaling_dim,
            grad_block_scaling_dim=self.grad_block_scaling_dim,
        )
        check_choice("fp8_format", self.fp8_format, (Format.E4M3,))
        if {self.fp8_gemm_fprop, self.fp8_gemm_dgrad, self.fp8_gemm_wgrad} != {_FULL}:
            raise ValueError("block scales need use_split_accumulator=True in all three GEMMs")


_last_checked: Recipe = DelayedScaling()


def checked(recipe: Recipe) -> Recipe:
    """A copy, which later changes to the recipe leave alone. The same one serves again while there are none."""
    global _last_checked
    last = _last_checked
    if type(recipe) is type(last) and all(map(operator.is_, vars(recipe).values(), vars(last).values())):
        return last
    if not isinstance(recipe, DelayedScaling | Float8CurrentScaling | Float8BlockScaling):
        raise TypeError(f"the recipe is {recipe!r}; use one from octavo.common.recipe")
    recipe.__post_init__()
    last = _last_checked = copy.copy(recipe)
    return last
