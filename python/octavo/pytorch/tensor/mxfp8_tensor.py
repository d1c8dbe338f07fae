"""Megatron imports these to ask whether a weight is in MXFP8. None is."""

from ..._arguments import absent

__all__ = ["MXFP8Quantizer", "MXFP8Tensor"]

MXFP8Quantizer, MXFP8Tensor = absent("MXFP8Quantizer"), absent("MXFP8Tensor")
