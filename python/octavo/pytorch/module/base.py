"""The base class of the layers with GEMMs, under Transformer Engine's name."""

from ..._arguments import absent
from .._base import Fp8Module as TransformerEngineBaseModule

__all__ = ["TransformerEngineBaseModule", "destroy_ub", "initialize_ub"]

initialize_ub = absent("initialize_ub")
destroy_ub = absent("destroy_ub")
