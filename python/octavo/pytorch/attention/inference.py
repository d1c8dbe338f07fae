"""The KV cache of the layers' self-attention."""

import dataclasses
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._arguments import check_choice, check_count, refuse
from .._devices import home
from . import _general
from ._masks import Masking
from .rope import FORMATS, apply_rotary_pos_emb, check_angles

__all__ = ["InferenceParams"]


class _Step(NamedTuple):
    """Where a step's tokens are. The last four have an entry for each token."""

    slots: Tensor  # of each sequence in the cache
    lengths: Tensor  # with this step's tokens
    counts: Tensor  # of this step's tokens
    sequences: Tensor
    offsets: Tensor  # within the step
    positions: Tensor  # within the sequence
    rows: Tensor  # in a packed input


class InferenceParams:
    """Call `pre_step` before each pass, and pass this as `inference_params`. Each layer needs its own `layer_number`.

    A paged cache must have pages for every sequence at its full length, so one layout serves both kinds.
    """

    def __init__(
        self,
        max_batch_size: int,
        max_sequence_length: int,
        num_heads_kv: int | None = None,
        head_dim_k: int | None = None,
        dtype: torch.dtype | None = None,
        head_dim_v: int | None = None,
        is_paged: bool = False,
        total_num_pages: int | None = None,
        page_size: int | None = None,
        max_ctx_len: int | None = None,
        qkv_format: str = "bshd",
        custom_cache_manager: None = None,
    ) -> None:
        refuse(custom_cache_manager=custom_cache_manager)
        check_count("max_batch_size", max_batch_size)
        check_count("max_sequence_length", max_sequence_length)
        check_choice("qkv_format", qkv_format, FORMATS)
        self.max_batch_size, self.max_sequence_length = max_batch_size, max_sequence_length
        self.num_heads_kv, self.head_dim_k, self.head_dim_v = num_heads_kv, head_dim_k, head_dim_v or head_dim_k
        self.dtype, self.is_paged = dtype, is_paged
        self.cache: dict[int, tuple[Tensor, Tensor]] = {}  # each layer's keys and values, as bshd
        self.reset()

    def reset(self) -> None:
        """Forgets all sequences, and keeps the memory."""
        self.sequences: dict[Any, int] = {}  # the length of each, with the current step
        self._slots: dict[Any, int] = {}
        self._counts: list[int] = []
        self._steps: dict[torch.device, _Step] = {}
        self._owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def allocate_memory(self, layer_number: int, device: torch.device | str | None = None) -> None:
        """A layer's first call does this itself."""
        if self.num_heads_kv is None or self.head_dim_k is None or self.head_dim_v is None or self.dtype is None:
            raise ValueError("to allocate before the first pass, give num_heads_kv, head_dim_k and dtype")
        rows = self.max_batch_size, self.max_sequence_length, self.num_heads_kv
        with torch.inference_mode(False):
            keys = torch.zeros(*rows, self.head_dim_k, dtype=self.dtype, device=home(device))
            self.cache[layer_number] = keys, keys.new_zeros(*rows, self.head_dim_v)

    def pre_step(self, step_dict: Mapping[Any, int]) -> None:
        """Has the number of new tokens of each sequence, by its id and in the batch's order. Those left out end."""
        check_count("the number of sequences", len(step_dict), most=self.max_batch_size)
        for name, count in step_dict.items():
            room = self.max_sequence_length - self.sequences.get(name, 0)
            check_count(f"the number of new tokens of sequence {name}", count, least=0, most=room)
        kept = {name: slot for name, slot in self._slots.items() if name in step_dict}
        free = iter(sorted(set(range(self.max_batch_size)) - set(kept.values())))
        self._slots = {name: kept[name] if name in kept else next(free) for name in step_dict}
        self.sequences = {name: self.sequences.get(name, 0) + count for name, count in step_dict.items()}
        self._counts, self._steps = list(step_dict.values()), {}

    def get_seqlens_pre_step(self) -> Tensor:
        """int32 [max_batch_size]: the position of each sequence's first new token."""
        starts = [length - count for length, count in zip(self.sequences.values(), self._counts, strict=True)]
        return torch.tensor(starts + [0] * (self.max_batch_size - len(starts)), dtype=torch.int32, device=home(None))

    def _step_on(self, device: torch.device) -> _Step:
        if not self._counts:
            raise RuntimeError("call inference_params.pre_step before each pass")
        if device not in self._steps:
            lists = list(self._slots.values()), list(self.sequences.values()), self._counts
            slots, lengths, counts = torch.tensor(lists, device="cpu")
            sequences, offsets = (torch.arange(max(self._counts), device="cpu") < counts[:, None]).nonzero().unbind(1)
            positions, rows = (lengths - counts)[sequences] + offsets, torch.arange(len(offsets), device="cpu")
            step = slots, lengths, counts, sequences, offsets, positions, rows
            self._steps[device] = _Step(*(one.to(device) for one in step))
        return self._steps[device]

    def _tokens_in(self, x: Tensor, layout: str) -> tuple[Tensor, ...]:
        """The index of the step's tokens. All else in `x` is padding."""
        step = self._step_on(x.device)
        needs = {"t": sum(self._counts), "b": len(self._counts), "s": max(self._counts)}
        if any(size < needs[letter] for letter, size in zip(layout[:-2], x.shape, strict=False)):
            raise ValueError(f"pre_step announced {self._counts} tokens, more than {layout} {tuple(x.shape)} holds")
        return tuple({"t": step.rows, "b": step.sequences, "s": step.offsets}[letter] for letter in layout[:-2])

    def turned(self, x: Tensor, angles: Tensor, layout: str, interleaved: bool) -> Tensor:
        """By each token's position in its sequence."""
        tokens = self._tokens_in(x, layout)
        check_angles(angles, x.device, x.shape[-1], max(self.sequences.values()))
        own_angles = angles[self._step_on(x.device).positions]
        return x.index_put(
            tokens, apply_rotary_pos_emb(x[tokens][:, None], own_angles, "sbhd", None, interleaved)[:, 0]
        )

    def _cache_of(self, layer: Any, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        number = layer.layer_number
        if self._owners.setdefault(number, layer) is not layer:
            raise ValueError(f"two layers have layer_number={number}, and would share a cache; give each its own")
        self.num_heads_kv, self.dtype = self.num_heads_kv or k.shape[-2], self.dtype or k.dtype
        self.head_dim_k, self.head_dim_v = self.head_dim_k or k.shape[-1], self.head_dim_v or v.shape[-1]
        own, cached = (*k.shape[-2:], v.shape[-1]), (self.num_heads_kv, self.head_dim_k, self.head_dim_v)
        if own != cached:
            raise ValueError(f"the layer has {own} for num_heads_kv, head_dim_k and head_dim_v, and the cache {cached}")
        if number not in self.cache:
            self.allocate_memory(number, k.device)
        return self.cache[number]

    def attend(
        self, layer: Any, q: Tensor, k: Tensor, v: Tensor, layout: str, masking: Masking, softmax: _general.Softmax
    ) -> Tensor:
        """Adds the step's keys and values to the layer's cache, and attends to all of each sequence."""
        if masking.band.kind == "arbitrary":
            raise ValueError("attention with a cache takes no arbitrary mask")
        step, queries, keys = self._step_on(q.device), self._tokens_in(q, layout), self._tokens_in(k, layout)
        real_queries = torch.arange(max(self._counts), device=q.device) < step.counts[:, None]
        real_keys = torch.arange(max(self.sequences.values()), device=q.device) < step.lengths[:, None]
        wholes = []
        for cache, new in zip(self._cache_of(layer, k, v), (k, v), strict=True):
            cache[step.slots[step.sequences], step.positions] = new[keys].detach().to(cache.dtype)
            whole = cache[step.slots, : real_keys.shape[1]].to(q.dtype)
            wholes.append(whole.masked_fill_(~real_keys[:, :, None, None], 0))  # an ended sequence may have left NaN
        spread = q.new_zeros(*real_queries.shape, *q.shape[-2:]).index_put((step.sequences, step.offsets), q[queries])
        masking = dataclasses.replace(masking, band=masking.band._replace(ends_align=True))
        mixed = _general.attend(spread, wholes[0], wholes[1], masking, softmax, (real_queries, real_keys)).flatten(-2)
        return mixed.new_zeros(*q.shape[:-2], mixed.shape[-1]).index_put(queries, mixed[step.sequences, step.offsets])


def checked_cache(inference_params: object) -> InferenceParams:
    if not isinstance(inference_params, InferenceParams):
        raise TypeError(f"inference_params is a {type(inference_params).__name__}, and must be an InferenceParams")
    return inference_params
