"""Octavo's FP8 layers for JAX, with Transformer Engine's names. The modules are in `octavo.jax.flax`."""

from . import flax, sharding
from ._autocast import MeshResource, autocast, fp8_autocast, global_shard_guard
from .flax._parameters import NVTE_FP8_COLLECTION_NAME, update_collections

__all__ = [
    "NVTE_FP8_COLLECTION_NAME",
    "MeshResource",
    "autocast",
    "flax",
    "fp8_autocast",
    "global_shard_guard",
    "sharding",
    "update_collections",
]
