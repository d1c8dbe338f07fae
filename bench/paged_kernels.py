"""Each library's paged attention, behind one signature."""

import ctypes
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

PAGE_SIZE = 16
FP8 = torch.float8_e4m3fn


@dataclass
class Batch:
    """Sequences whose last `count` tokens ask. The caches are [page, keys or values, head, place, column]."""

    lengths: Tensor
    count: int
    tables: Tensor
    q: Tensor
    caches: list[Tensor]

    @property
    def heads(self) -> tuple[int, int, int]:
        """Of the queries, of the keys, and their size."""
        return self.q.shape[1], self.caches[0].shape[2], self.q.shape[2]

    @property
    def scale(self) -> float:
        return float(self.q.shape[2] ** -0.5)

    @property
    def fp8(self) -> bool:
        return self.caches[0].dtype == FP8

    @property
    def longest(self) -> int:
        return int(self.lengths.max())

    @property
    def query_starts(self) -> Tensor:
        return self.count * torch.arange(len(self.lengths) + 1, dtype=torch.int32, device=self.q.device)

    def page_lists(self) -> tuple[Tensor, Tensor, Tensor]:
        """Where each sequence's list starts, all the lists, and the places taken in each last page."""
        pages = (self.lengths + PAGE_SIZE - 1) // PAGE_SIZE
        listed = torch.arange(self.tables.shape[1], device=pages.device) < pages[:, None]
        return starts_of(pages), self.tables[listed], (self.lengths - 1) % PAGE_SIZE + 1


# Attends to the cache of that index, and writes to the tensor.
Attend = Callable[[int, Tensor], object]
Kernel = Callable[[Batch], Attend]


def starts_of(sizes: Tensor) -> Tensor:
    return torch.nn.functional.pad(sizes.cumsum(0), (1, 0)).int()


def workspace() -> Tensor:
    return torch.zeros(512 << 20, dtype=torch.uint8, device="cuda")


def octavo(module: Path, batch: Batch) -> Attend:
    library, pointer = ctypes.CDLL(str(module)), ctypes.c_void_p
    library.open_step.restype = pointer
    library.run_step.argtypes = [pointer, pointer, pointer, ctypes.c_int64, pointer, pointer, pointer]
    arrays = [batch.lengths.cpu(), torch.full_like(batch.lengths.cpu(), batch.count), batch.tables.cpu()]
    fields = [*batch.heads, len(batch.lengths), *(array.data_ptr() for array in arrays)]
    step = pointer(library.open_step((ctypes.c_int64 * 8)(*fields, batch.tables.shape[1]), batch.q.is_cuda))
    caches = [cache.transpose(1, 2).contiguous() for cache in batch.caches]
    calibration = torch.tensor([[0.0], [1.0]], device=batch.q.device).repeat(1, 2 * batch.heads[1] * batch.heads[2])

    def attend(layer: int, out: Tensor) -> None:
        stream = torch.cuda.current_stream().cuda_stream if out.is_cuda else None
        pages, scales = caches[layer], calibration.data_ptr() if batch.fp8 else None
        library.run_step(step, batch.q.data_ptr(), pages.data_ptr(), len(pages), scales, out.data_ptr(), stream)

    weakref.finalize(attend, library.close_step, step)
    return attend


def flashinfer_wrapper(batch: Batch, backend: str, tensor_cores: bool = True) -> Attend:
    import flashinfer

    q = batch.q.to(batch.caches[0].dtype) if backend == "fa3" else batch.q
    shape = *batch.page_lists(), *batch.heads, PAGE_SIZE
    types = {"q_data_type": q.dtype, "kv_data_type": batch.caches[0].dtype, "o_data_type": torch.bfloat16}
    if batch.count == 1:
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
            workspace(), "HND", use_tensor_cores=tensor_cores, backend=backend
        )
        wrapper.plan(*shape, **types)
    else:
        wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace(), "HND", backend=backend)
        wrapper.plan(batch.query_starts, *shape, causal=True, **types)
    return lambda layer, out: wrapper.run(q, batch.caches[layer], out=out)


def tensorrt(batch: Batch) -> Attend:
    """TensorRT-LLM's kernels as FlashInfer ships them: XQA for decoding, and FMHA v2 for prompts."""
    import flashinfer

    scratch, longest, q = workspace(), batch.longest, batch.q.to(batch.caches[0].dtype)
    starts = batch.query_starts, starts_of(batch.lengths)

    def decode(layer: int, out: Tensor) -> None:
        flashinfer.decode.xqa_batch_decode_with_kv_cache(
            batch.q,
            batch.caches[layer],
            scratch,
            batch.tables,
            batch.lengths,
            longest,
            batch.scale,
            out=out,
            kv_layout="HND",
        )

    def prefill(layer: int, out: Tensor) -> None:
        sizes = batch.lengths, batch.count, longest, batch.scale, 1.0, len(batch.lengths), *starts
        flashinfer.prefill.trtllm_fmha_v2_prefill(
            (q, batch.caches[layer]), "Q_PAGED_KV_HND", scratch, *sizes, block_tables=batch.tables, out=out
        )

    return decode if batch.count == 1 else prefill


def cudnn(batch: Batch) -> Attend:
    from flashinfer.cudnn import cudnn_batch_decode_with_kv_cache, cudnn_batch_prefill_with_kv_cache

    scratch, q, lengths = workspace(), batch.q.to(batch.caches[0].dtype), batch.lengths.view(-1, 1, 1, 1)
    function = cudnn_batch_decode_with_kv_cache
    options = {
        "max_sequence_kv": batch.tables.shape[1] * PAGE_SIZE,
        "actual_seq_lens_kv": lengths,
        "block_tables": batch.tables,
        "is_cuda_graph_compatible": True,
    }
    if batch.count > 1 or batch.fp8:  # the function for decoding has no FP8
        function, offsets = cudnn_batch_prefill_with_kv_cache, batch.query_starts * q.stride(0)
        options |= {
            "max_token_per_sequence": batch.count,
            "actual_seq_lens_q": torch.full_like(lengths, batch.count),
            "batch_offsets_q": offsets,
            "batch_offsets_o": offsets,
            "causal": batch.count > 1,
            "return_lse": False,
            "o_data_type": torch.bfloat16,
        }
    return lambda layer, out: function(q, *batch.caches[layer].unbind(1), batch.scale, scratch, out=out, **options)


PEERS: dict[str, Kernel] = {
    "fa2": partial(flashinfer_wrapper, backend="fa2"),
    "fa2-scalar": partial(flashinfer_wrapper, backend="fa2", tensor_cores=False),
    "fa3": partial(flashinfer_wrapper, backend="fa3"),
    "tensorrt": tensorrt,
    "cudnn": cudnn,
}
