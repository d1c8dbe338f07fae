"""A weight that is held in FP8, and looks like a BF16 or FP32 tensor to autograd and to other code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

E4M3, LARGEST = torch.float8_e4m3fn, 448.0
BLOCK = 128


@dataclass
class Codes:
    """A matrix in E4M3, which a Float8Tensor and its views share."""

    data: Tensor  # uint8 [rows, cols]
    scale_inv: Tensor  # FP32, from a code to its value: [1], or [blocks down, blocks across]
    initial: Tensor | None = None  # the unrounded first values, on the CPU, until the matrix changes

    @staticmethod
    def of(values: Tensor, has_blocks: bool) -> "Codes":
        blocks = [-(-size // BLOCK) for size in values.shape] if has_blocks else [1]
        with torch.inference_mode(False):
            data = torch.empty(values.shape, dtype=torch.uint8, device=values.device)
            codes = Codes(data, torch.empty(blocks, dtype=torch.float32, device=values.device))
        codes.store(values)
        return codes

    @property
    def has_blocks(self) -> bool:
        return self.scale_inv.dim() == 2

    def amaxes(self, values: Tensor) -> Tensor:
        """In the shape of `scale_inv`."""
        if not self.has_blocks:
            return values.abs().amax().float().view(1)
        rows, cols = values.shape
        blocks = F.pad(values.abs(), (0, -cols % BLOCK, 0, -rows % BLOCK))
        return blocks.reshape(-1, BLOCK, self.scale_inv.shape[1], BLOCK).amax((1, 3)).float()

    def fit(self, amaxes: Tensor) -> None:
        """Either kind of scale survives a round trip of the values through BF16, so such a checkpoint is exact."""
        if self.has_blocks:  # the least power of two that will do; 448 is 0.875 × 2⁹
            mantissa, exponent = amaxes.frexp()
            scales = torch.exp2((exponent - 9 + (mantissa > 0.875)).float()) + 0 * amaxes  # which keeps a NaN
        else:
            scales = amaxes.bfloat16().float() / LARGEST
        self.scale_inv.copy_(scales.clamp(min=torch.finfo(torch.float32).tiny))

    def encoded(self, values: Tensor) -> Tensor:
        return (values.float() / self._scales()).clamp_(-LARGEST, LARGEST).to(E4M3).view(torch.uint8)

    def store(self, values: Tensor) -> None:
        self.fit(self.amaxes(values.detach()))
        self.data.copy_(self.encoded(values.detach()))
        self.initial = None

    def values(self) -> Tensor:
        """FP32"""
        return self.data.view(E4M3).float().mul_(self._scales())

    def _scales(self) -> Tensor:
        if not self.has_blocks:
            return self.scale_inv
        rows, cols = self.data.shape
        return self.scale_inv.repeat_interleave(BLOCK, 0)[:rows].repeat_interleave(BLOCK, 1)[:, :cols]


class _Dequantize(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: "Float8Tensor", dtype: torch.dtype) -> Tensor:
        whole = tensor.codes.values()
        return whole.to(dtype) if tensor.is_whole else tensor._within(whole).to(dtype, copy=True)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


class Float8Tensor(Tensor):
    """An op that reads it gets its values. One that writes it works in FP32, and the result is scaled and cast anew."""

    codes: Codes
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, codes: Codes, dtype: torch.dtype, layout: Tensor | None = None) -> "Float8Tensor":
        """`layout` has the shape, strides and offset of a view."""
        like = torch.empty(codes.data.shape, device="meta") if layout is None else layout
        tensor: Float8Tensor = Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), like.storage_offset(), dtype=dtype, device=codes.data.device
        )
        tensor.codes = codes
        return tensor

    def __init__(self, *_: object) -> None:
        pass

    @property
    def is_whole(self) -> bool:
        return self.shape == self.codes.data.shape and self.is_contiguous()

    @property
    def _data(self) -> Tensor:
        """This and `_scale_inv` are Transformer Engine's names."""
        return self._within(self.codes.data)

    @property
    def _scale_inv(self) -> Tensor:
        return self.codes.scale_inv

    def dequantize(self, *, dtype: torch.dtype | None = None) -> Tensor:
        values: Tensor = _Dequantize.apply(self, dtype or self.dtype)
        return values

    from_float8 = dequantize

    def float(self) -> Tensor:
        """Always an ordinary tensor, since optimizers make their master weights with it."""
        return self.dequantize(dtype=torch.float32)

    @property
    def get_high_precision_init_val(self) -> Callable[[], Tensor]:
        """Megatron asks with hasattr whether there is one."""
        if (initial := self.codes.initial) is None:
            raise AttributeError("this weight's first values are not kept; see preserve_high_precision_init_val")
        return lambda: initial

    def clear_high_precision_init_val(self) -> None:
        self.codes.initial = None

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        """It stays in FP8, also when a module moves it to another device or dtype."""
        if values.dim() != 2:
            raise ValueError("an FP8 weight must stay a matrix; to shard one, make it outside quantized_model_init")
        is_cast = isinstance(values, Float8Tensor) and values.is_whole
        self.codes = vars(values)["codes"] if is_cast else Codes.of(dequantized(values), self.codes.has_blocks)
        vars(torch._C.TensorBase)["data"].__set__(self, Float8Tensor(self.codes, values.dtype))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Float8Tensor({self.detach().dequantize()})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not self.is_whole:
            return self.detach().dequantize().__reduce_ex__(protocol)
        attributes = {name: value for name, value in vars(self).items() if name != "codes"}
        return rebuild, (self.codes.data, self.codes.scale_inv, self.dtype, self.requires_grad, attributes)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        copy = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update({name: value for name, value in vars(self).items() if name != "codes"})
        return copy

    def _within(self, whole: Tensor) -> Tensor:
        return whole.as_strided(self.shape, self.stride(), whole.storage_offset() + self.storage_offset())

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, kwargs = args[0], kwargs or {}
        if op.is_view and op is not torch.ops.aten.view.dtype and not op.has_kernel_for_dispatch_key(_COMPOSITE):
            layouts = op(first._within(torch.empty_like(first.codes.data, device="meta")), *args[1:], **kwargs)
            return tree_map_only(Tensor, lambda layout: Float8Tensor(first.codes, first.dtype, layout), layouts)
        if (decomposed := op.decompose(*args, **kwargs)) is not NotImplemented:  # inference mode leaves this to us
            return decomposed
        if op is torch.ops.aten.clone.default and first.is_whole:
            return Float8Tensor(Codes(first.codes.data.clone(), first.codes.scale_inv.clone()), first.dtype)
        if op is torch.ops.aten.copy_.default and _is_same_kind(first, args[1]):
            first.codes.data.copy_(args[1].codes.data)
            first.codes.scale_inv.copy_(args[1].codes.scale_inv)
            first.codes.initial = None
            return first
        return _on_values(op, args, kwargs)


_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _is_same_kind(*pair: Tensor) -> bool:
    kinds = {
        (one.shape, one.codes.has_blocks) if isinstance(one, Float8Tensor) and one.is_whole else None for one in pair
    }
    return len(kinds) == 1 and None not in kinds


def _on_values(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    written: dict[int, tuple[Float8Tensor, Tensor]] = {}  # by the id of its values, each with its whole matrix

    def opened(tensor: Float8Tensor) -> Tensor:
        part = tensor._within(whole := tensor.codes.values())
        written[id(part)] = tensor, whole
        return part

    def prepared(formal: Any, value: Any) -> Any:
        is_written = formal.alias_info is not None and formal.alias_info.is_write
        return tree_map_only(Float8Tensor, opened if is_written else Float8Tensor.dequantize, value)

    formals = {formal.name: formal for formal in op._schema.arguments}
    args = list(map(prepared, formals.values(), args))
    kwargs = {name: prepared(formals[name], value) for name, value in kwargs.items()}
    result = op(*args, **kwargs)
    for tensor, whole in written.values():
        tensor.codes.store(whole)
    return tree_map(lambda value: written[id(value)][0] if id(value) in written else value, result)


def dequantized(tensor: Tensor) -> Tensor:
    """Any other tensor is left as it is."""
    return tensor.dequantize() if isinstance(tensor, Float8Tensor) else tensor


def rebuild(data: Tensor, scale_inv: Tensor, dtype: torch.dtype, requires_grad: bool, attributes: Any) -> Tensor:
    """Checkpoints name this function. The kernels trust the shapes that it lets through."""
    shapes = (1,), tuple(-(-size // BLOCK) for size in data.shape)
    if (data.dim(), data.dtype, scale_inv.dtype) != (2, torch.uint8, torch.float32) or scale_inv.shape not in shapes:
        raise ValueError("a stored Float8Tensor is damaged")
    tensor = Float8Tensor(Codes(data.contiguous(), scale_inv.to(data.device).contiguous()), dtype)
    vars(tensor).update(attributes, codes=tensor.codes)
    return tensor.requires_grad_(requires_grad)


torch.serialization.add_safe_globals([rebuild])
