"""Times the engine's paged attention beside FlashInfer's, TensorRT-LLM's and cuDNN's.

python3 bench/paged_attention.py [--kernels octavo fa2 ...] [--cache fp8 bf16] [--work decoding prompts]

The peers need `pip install flashinfer-python`, which compiles each at its first use. All kernels get the same values in
the same scattered pages. A peer's planning, and the cast of its queries where it needs them in FP8, are not timed.
"""

import argparse
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from paged_kernels import FP8, PAGE_SIZE, PEERS, Attend, Batch, Kernel, octavo

MODULE = Path(__file__).parent.parent / "build/tests/libpaged_attention.so"
LLAMA_HEADS = 32, 8, 128
COLD_BYTES = 256 << 20  # of caches that are read in turn, so that none stays in L2


@dataclass(frozen=True)
class Case:
    sequences: int
    shortest: int
    longest: int
    count: int = 1

    def __str__(self) -> str:
        if self.count > 1:
            return f"{self.sequences} x {self.count} of {self.longest}"
        return f"{self.sequences} x {self.shortest} to {self.longest}"


WORK = {
    "decoding": [
        Case(1, 1500, 1500),
        Case(16, 1000, 2000),
        Case(128, 1000, 2000),
        Case(512, 1000, 2000),
        Case(2048, 128, 256),
    ],
    "prompts": [
        Case(1, 1000, 1000, 256),
        Case(64, 128, 128, 128),
        Case(8, 1000, 1000, 1000),
        Case(4, 2048, 2048, 2048),
        Case(1, 8192, 8192, 8192),
    ],
}


def batch_of(
    case: Case, dtype: torch.dtype, device: str, heads: Sequence[int] = LLAMA_HEADS, least_bytes: int = COLD_BYTES
) -> Batch:
    query_heads, key_heads, head_size = heads
    torch.manual_seed(0)
    pages = 8 * math.ceil(case.longest / PAGE_SIZE / 8)  # whole tiles of 128 keys, which some peers read ahead to
    lengths = torch.randint(case.shortest, case.longest + 1, [case.sequences], dtype=torch.int32, device=device)
    tables = torch.randperm(case.sequences * pages, dtype=torch.int32, device=device).view(-1, pages)
    q = torch.randn(case.sequences * case.count, query_heads, head_size, dtype=torch.bfloat16, device=device)
    cache = torch.randn(tables.numel(), 2, key_heads, PAGE_SIZE, head_size, dtype=q.dtype, device=device).to(dtype)
    copies = math.ceil(least_bytes / cache.nbytes)
    return Batch(lengths, case.count, tables, q, [cache.clone() for _ in range(copies)])


def error_of(attend: Attend, batch: Batch) -> float:
    """Against FP32, over the last sequence's last 256 rows."""
    out = torch.zeros_like(batch.q)
    attend(0, out)
    length, count = int(batch.lengths[-1]), min(batch.count, 256)
    pages = batch.caches[0].view(torch.uint8)[batch.tables[-1].long()].view(batch.caches[0].dtype).float()
    keys, values = pages.permute(1, 2, 0, 3, 4).flatten(2, 3)[:, :, :length]
    seen = torch.ones(count, length, dtype=torch.bool, device=out.device).tril(length - count)
    q = batch.q[-count:].transpose(0, 1).float()
    expected = torch.nn.functional.scaled_dot_product_attention(q, keys, values, seen, enable_gqa=True).transpose(0, 1)
    return float((out[-count:] - expected).norm() / expected.norm())


def microseconds_of(attend: Attend, batch: Batch, seconds: float) -> float:
    """A call's mean time within a graph."""
    out: Tensor = torch.empty_like(batch.q)
    calls, graph = max(len(batch.caches), 16), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in range(calls):
            attend(call % len(batch.caches), out)

    def replay(times: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(times):
            graph.replay()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / times

    replay(1)
    times = math.ceil(seconds / replay(2))
    replay(times)  # until the clock has settled
    return replay(times) / calls * 1e6


def rate_of(batch: Batch, microseconds: float) -> str:
    keys = int(batch.lengths.sum())
    query_heads, key_heads, head_size = batch.heads
    if batch.count == 1:
        return f"{keys * 2 * key_heads * head_size * batch.caches[0].itemsize / microseconds / 1e6:.2f} TB/s"
    pairs = batch.count * (keys - len(batch.lengths) * (batch.count - 1) / 2)
    return f"{4 * pairs * query_heads * head_size / microseconds / 1e6:.0f} TFLOP/s"


def measure(kernel: Kernel, batch: Batch, seconds: float) -> str:
    try:
        attend = kernel(batch)
        error = error_of(attend, batch)
        microseconds = microseconds_of(attend, batch, seconds)
    except Exception as refusal:  # each library has its own kinds
        return f"refused: {' '.join(str(refusal).split())[:400]}"
    return f"{microseconds:8.1f} µs  {rate_of(batch, microseconds):>12}  error {error:.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    caches, names = {"fp8": FP8, "bf16": torch.bfloat16}, ["octavo", *PEERS]
    parser.add_argument("--kernels", nargs="+", choices=names, default=names)
    parser.add_argument("--cache", nargs="+", choices=caches, default=list(caches))
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--heads", nargs=3, type=int, default=LLAMA_HEADS, help="by default Llama 3.1 8B's")
    parser.add_argument("--seconds", type=float, default=0.25, help="of each timing")
    parser.add_argument("--module", type=Path, default=MODULE)
    options = parser.parse_args()

    kernels: dict[str, Kernel] = {"octavo": partial(octavo, options.module), **PEERS}
    print(torch.cuda.get_device_name())
    for cache in options.cache:
        for work in options.work:
            for case in WORK[work]:
                batch = batch_of(case, caches[cache], "cuda", options.heads)
                print(f"{cache} cache, {work}, {case}")
                for name in options.kernels:
                    if name != "fa2-scalar" or case.count == 1:
                        print(f"  {name:12}{measure(kernels[name], batch, options.seconds)}", flush=True)


if __name__ == "__main__":
    main()
