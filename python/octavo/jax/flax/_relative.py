"""T5's relative position biases."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ._parameters import Axes, Initializer, parameter


class RelativePositionBiases(nn.Module):
    """A learned bias for each head and bucket of distances. Half of the buckets hold one distance each."""

    num_buckets: int
    max_distance: int
    num_attention_heads: int
    embedding_init: Initializer = nn.linear.default_embed_init
    embedding_axes: Axes = ("heads", "relpos_buckets")
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, q_seqlen: int, k_seqlen: int, bidirectional: bool = True) -> Array:
        """[1, heads, queries, keys]."""
        count = self.num_buckets // 2 if bidirectional else self.num_buckets
        exact = count // 2
        if not 0 < exact < self.max_distance:
            raise ValueError(f"{self.num_buckets} buckets do not suit a max_distance of {self.max_distance}")
        ahead = np.arange(1 - q_seqlen, k_seqlen)  # of a key, from its query
        distances = np.abs(ahead) if bidirectional else np.maximum(-ahead, 0)
        # The small term keeps a distance that is on a bucket's edge from rounding into the one before.
        share = np.log(np.maximum(distances, exact) / exact) / np.log(self.max_distance / exact) + 1e-9
        buckets = np.where(distances < exact, distances, np.minimum(exact + share * (count - exact), count - 1))
        buckets = buckets.astype(np.int32) + count * (bidirectional & (ahead > 0))

        shape = self.num_attention_heads, self.num_buckets
        table = parameter(self, "rel_embedding", self.embedding_init, shape, self.dtype, self.embedding_axes)
        diagonals = jnp.arange(k_seqlen) - jnp.arange(q_seqlen)[:, None] + q_seqlen - 1
        return table[:, buckets][None, :, diagonals]
