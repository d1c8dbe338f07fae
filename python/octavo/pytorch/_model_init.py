"""Makes new layers hold their weights in FP8."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor, nn

from ..common.recipe import Recipe, checked
from ._autocast import get_default_recipe
from ._float8 import Codes, Float8Tensor


class Storage(NamedTuple):
    has_blocks: bool
    keeps_initial: bool

    def parameter(self, weight: Tensor, values: Tensor) -> Tensor:
        """`weight` with these values, in FP8. It is the same object if it was in FP8 already."""
        codes = Codes.of(values, self.has_blocks)
        codes.initial = values.detach().cpu() if self.keeps_initial else None
        cast = Float8Tensor(codes, weight.dtype)
        if isinstance(weight, Float8Tensor):
            weight.data = cast
            return weight
        parameter = nn.Parameter(cast, weight.requires_grad)
        vars(parameter).update(vars(weight))
        return parameter


storage: contextvars.ContextVar[Storage | None] = contextvars.ContextVar("storage", default=None)


@contextlib.contextmanager
def quantized_model_init(
    enabled: bool = True, recipe: Recipe | None = None, preserve_high_precision_init_val: bool = False
) -> Iterator[None]:
    """Layers that are made within it keep only an FP8 copy of each GEMM's weight, scaled as the recipe scales weights.

    With `preserve_high_precision_init_val`, the unrounded values wait on the CPU for an optimizer's master weights.
    """
    if enabled not in (True, False, None):
        raise TypeError(f"enabled is a {type(enabled).__name__}, and must be True or False; pass recipe= by name")
    has_blocks = checked(recipe or get_default_recipe()).float8_block_scaling()
    token = storage.set(Storage(has_blocks, preserve_high_precision_init_val) if enabled else None)
    try:
        yield
    finally:
        storage.reset(token)


fp8_model_init = quantized_model_init
