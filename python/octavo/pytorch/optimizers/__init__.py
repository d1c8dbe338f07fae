"""Transformer Engine's optimizers, on PyTorch's fused kernels."""

from ._adam import FusedAdam
from ._multi_tensor import MultiTensorApply, multi_tensor_applier, multi_tensor_l2norm, multi_tensor_scale
from ._sgd import FusedSGD

__all__ = [
    "FusedAdam",
    "FusedSGD",
    "MultiTensorApply",
    "multi_tensor_applier",
    "multi_tensor_l2norm",
    "multi_tensor_scale",
]
