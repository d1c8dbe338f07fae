"""Turns FP8 on and off for the layers that are traced."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import jax

from ..common.recipe import DelayedScaling, Format, Recipe, checked


@dataclass(frozen=True)
class MeshResource:
    """Names the axes of a mesh. The batch is split along `dp_resource` and `fsdp_resource`."""

    dp_resource: str | None = None
    tp_resource: str | None = None
    tpsp_resource: str | None = None
    fsdp_resource: str | None = None
    pp_resource: str | None = None
    cp_resource: str | None = None

    @property
    def batch_axes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(axis for axis in (self.dp_resource, self.fsdp_resource) if axis is not None))


@dataclass(frozen=True)
class Casting:
    """What a recipe says, in a form that can key JAX's caches."""

    has_blocks: bool
    formats: Format
    fast_sums: tuple[bool, ...]  # of the forward GEMM, the input's gradient and the weight's
    history: int = 0  # its length; 0 unless scaling is delayed
    margin: int = 0
    rule: str = "max"

    @staticmethod
    def of(recipe: Recipe) -> "Casting":
        recipe = checked(recipe)
        gemms = recipe.fp8_gemm_fprop, recipe.fp8_gemm_dgrad, recipe.fp8_gemm_wgrad
        common = recipe.float8_block_scaling(), recipe.fp8_format, tuple(not one.use_split_accumulator for one in gemms)
        if not isinstance(recipe, DelayedScaling):
            return Casting(*common)
        return Casting(*common, recipe.amax_history_len, recipe.margin, recipe.amax_compute_algo)


# These are part of the key of JAX's caches, so a function that was traced under one recipe never serves another.
_casting = jax.make_user_context(None)
_mesh_resource = jax.make_user_context(None)


def current_casting() -> Casting | None:
    casting: Casting | None = _casting.value
    return casting


def current_mesh_resource() -> MeshResource | None:
    resource: MeshResource | None = _mesh_resource.value
    return resource


@contextlib.contextmanager
def global_shard_guard(resource: MeshResource | None) -> Iterator[None]:
    """Names the mesh's axes, and leaves FP8 as it is. None keeps the names that are in force."""
    if not isinstance(resource, MeshResource | None):
        raise TypeError(f"mesh_resource is {resource!r}, and must be a MeshResource")
    with _mesh_resource(resource or current_mesh_resource()):
        yield


@contextlib.contextmanager
def autocast(
    enabled: bool = True, recipe: Recipe | None = None, mesh_resource: MeshResource | None = None
) -> Iterator[None]:
    """The GEMMs of the layers that are traced within it run in FP8, and so do those of their gradients."""
    if enabled not in (True, False):
        raise TypeError(f"enabled is {enabled!r}, and must be True or False; pass a recipe as autocast(recipe=...)")
    casting = Casting.of(DelayedScaling() if recipe is None else recipe) if enabled else None
    with _casting(casting), global_shard_guard(mesh_resource):
        yield


def fp8_autocast(
    enabled: bool = True, fp8_recipe: Recipe | None = None, mesh_resource: MeshResource | None = None
) -> contextlib.AbstractContextManager[None]:
    """`autocast` by its older names."""
    return autocast(enabled, fp8_recipe, mesh_resource)
