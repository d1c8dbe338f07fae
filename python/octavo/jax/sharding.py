"""Data parallelism. XLA cannot split a call of the kernels, and would run all of it on every device."""

import math
from collections.abc import Callable, Sequence

import jax
from jax import Array
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from ._autocast import MeshResource, current_mesh_resource
from ._layer import Layer

# Transformer Engine's logical axes.
BATCH_AXES = "nvte_batch"
SEQLEN_AXES = "nvte_seqlen"
SEQLEN_TP_AXES = "nvte_seqlen_tp"
HEAD_AXES = "nvte_head"
HIDDEN_AXES = "nvte_hidden"
HIDDEN_TP_AXES = "nvte_hidden_tp"
JOINED_AXES = "nvte_joined"
W_NO_SHARD_AXES = "nvte_w_no_shard"
W_FSDP_AXES = "nvte_w_fsdp"
W_TP_AXES = "nvte_w_tp"
W_JOINED_AXES = "nvte_w_joined"

Rule = tuple[str, str | tuple[str, ...] | None]


def extend_logical_axis_rules(rules: Sequence[Rule]) -> tuple[Rule, ...]:
    """Adds the rules that put these logical axes on the current MeshResource. A rule of the caller's comes first."""
    resource = current_mesh_resource() or MeshResource()
    split = resource.tpsp_resource or resource.tp_resource
    own = {
        BATCH_AXES: resource.batch_axes or None,
        W_FSDP_AXES: resource.fsdp_resource,
        SEQLEN_TP_AXES: resource.tpsp_resource,
        **dict.fromkeys((HEAD_AXES, HIDDEN_TP_AXES, W_TP_AXES), split),
        **dict.fromkeys((SEQLEN_AXES, HIDDEN_AXES, JOINED_AXES, W_NO_SHARD_AXES, W_JOINED_AXES)),
    }
    named = {name for name, _ in rules}
    return (*rules, *(rule for rule in own.items() if rule[0] not in named))


def _automatic_batch_axes(mesh: AbstractMesh) -> list[str]:
    """Where XLA places the arrays, their types do not tell. Any choice is right, and a wrong guess only moves data."""
    resource = current_mesh_resource()
    if resource is None:
        return list(mesh.auto_axes)
    if unknown := set(resource.batch_axes) - set(mesh.axis_names):
        raise ValueError(f"the MeshResource names the axis {min(unknown)!r}, and the mesh has {mesh.axis_names}")
    return [axis for axis in resource.batch_axes if axis in mesh.auto_axes]


def _split_of(x: Array, mesh: AbstractMesh, free_dims: int, batch_axis: int) -> PartitionSpec:
    """Only the first `free_dims` may be split."""
    parts = [list(jax.tree.leaves(part)) for part in tuple(jax.typeof(x).sharding.spec)[:free_dims]]
    if batch_axis < len(parts):
        batch = parts[batch_axis]
        for axis in _automatic_batch_axes(mesh):
            if x.shape[batch_axis] % math.prod(mesh.shape[one] for one in (*batch, axis)) == 0:
                batch.append(axis)
    return PartitionSpec(*(tuple(part) or None for part in parts))


def on_shards(run: Callable[[Layer, Array], Array], layer: Layer, x: Array, batch_axis: int) -> Array:
    """Each device gets all of the parameters, and its own rows."""
    meshes = jax.sharding.get_abstract_mesh(), *(jax.typeof(one).sharding.mesh for one in jax.tree.leaves((x, layer)))
    mesh = next((mesh for mesh in meshes if not mesh.empty), meshes[0])
    axes = frozenset(mesh.axis_names) - frozenset(mesh.manual_axes)
    # JAX cannot always lower the gradient of one shard_map in another, so there the automatic axes repeat the work.
    if not axes or (mesh.manual_axes and not mesh.explicit_axes):
        return run(layer, x)
    rows = _split_of(x, mesh, 1 if layer.heads else x.ndim - 1, batch_axis)
    if mesh.explicit_axes:
        x = jax.reshard(x, NamedSharding(mesh, PartitionSpec(*tuple(jax.typeof(x).sharding.spec)[: len(rows)])))
        layer = jax.reshard(layer, NamedSharding(mesh, PartitionSpec()))
    y: Array = jax.shard_map(run, mesh=mesh, in_specs=(PartitionSpec(), rows), out_specs=rows, axis_names=axes)(
        layer, x
    )
    return y
