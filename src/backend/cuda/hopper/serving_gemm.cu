// Chooses among the kernels for the GEMMs of inference, and ends the one for many rows.

#include "backend/cuda/hopper/fused_gemm.cuh"
#include "backend/cuda/hopper/serving_epilogue.cuh"
#include "backend/cuda/hopper/serving_gemm.h"

namespace octavo::cuda {
namespace {

using Kind = ServingEpilogue::Kind;

template <Kind kKind>
class End : public SimpleEpilogue {
 public:
  using ForServing = void;

  struct Arguments {
    ServingEpilogue epilogue;
    TileColumns columns;
  };

  __device__ explicit End(const Arguments& arguments) : in_(arguments) {}

  __device__ void prepare(TilePlace place) {
    pair_.place(in_.epilogue, in_.columns, kTile, place.across, group_thread() % kPacksAcross);
  }

  __device__ void run(TilePlace place, StagedProduct& product) const {
#pragma unroll 1
    for (int first = group_thread() / kPacksAcross; first < kTile; first += kLinesAtOnce * kLinesInPass) {
      PackPair::Row loaded[kLinesAtOnce];
#pragma unroll
      for (int i = 0; i < kLinesAtOnce; ++i) loaded[i] = pair_.load(in_.epilogue, place.row + first + i * kLinesInPass);
#pragma unroll
      for (int i = 0; i < kLinesAtOnce; ++i) {
        const int line = first + i * kLinesInPass;
        const auto pack = [&](int col) { return Fast::unpack(product.at(col / kTile, line, col % kTile / kPack)); };
        Pack sums[] = {pack(pair_.col_in_tile(0)), pack(pair_.col_in_tile(1))};
        pair_.finish(in_.epilogue, place.row + line, loaded[i], sums);
      }
    }
  }

 private:
  static constexpr int kLinesInPass = kGroup / kPacksAcross;
  static constexpr int kLinesAtOnce = 4;

  const Arguments& in_;
  PackPair pair_{kKind};
};

bool is_aligned(const Tensor& tensor) {
  return (reinterpret_cast<uintptr_t>(tensor.data) | tensor.stride_bytes()) % sizeof(uint4) == 0;
}

/// A dry run takes the plain path, which needs the most scratch space.
bool suits_an_epilogue(const Gemm& op, const Queue& queue) {
  const bool fp8 = op.a.values.dtype == DType::e4m3 &&
                   ((op.a.blocks == Blocks::rows && op.fast_accumulation) || op.b.blocks == Blocks::squares);
  return queue.gpu.hopper && !queue.scratch.dry() && op.settled_b && (fp8 || op.a.values.dtype == DType::bf16) &&
         !op.a_transposed && !op.b_transposed && op.factor == 1 && Fast::suits({op.addend, op.bias}) &&
         op.out.cols % kPadding == 0 && is_aligned(op.a.values) && is_aligned(op.b.values) && is_aligned(op.out);
}

/// cuBLASLt has more sizes of tile, so it wins where ours would leave much of the GPU idle.
bool fills_large_tiles(const ServingEpilogue& epilogue, const GpuTraits& gpu) {
  constexpr int64_t kLeastDepth = 2048;  // with less, the epilogue takes longer than the products
  const Gemm& op = epilogue.gemm;
  if (op.a.blocks != Blocks::rows || op.out.dtype != DType::bf16 || op.depth() < kLeastDepth) return false;
  const int64_t pairs = gpu.multiprocessors / 2;
  const int64_t tiles = round_up(ceil_div(op.out.rows, 2 * kTile) * epilogue.columns(kTile).tiles, pairs);
  return tiles > pairs && 100 * op.out.size() >= 95 * tiles * 4 * kTile * kTile;
}

template <Kind kKind>
bool try_epilogue(const Queue& queue, const Gemm& op, const Tensor& activated = {}, const CacheWrite& write = {}) {
  const ServingEpilogue epilogue{kKind, op, activated, write};
  if (try_thin_gemm(epilogue, queue)) return true;
  if (!fills_large_tiles(epilogue, queue.gpu)) return false;
  launch_fused_gemm<End<kKind>>(queue, op, epilogue.columns(kTile), {epilogue, epilogue.columns(kTile)});
  return true;
}

}  // namespace

bool run_for_serving(const Gemm& op, const Queue& queue) {
  return suits_an_epilogue(op, queue) && try_epilogue<Kind::store>(queue, op);
}

bool run_for_serving(const GemmThen<Activation>& op, const Queue& queue) {
  const auto& [gemm, next] = op;
  if (!suits_an_epilogue(gemm, queue) || gemm.out || gemm.addend || gemm.out.dtype != DType::bf16 ||
      !is_gated(next.kind) || next.cast_x.wanted() || next.live_rows != nullptr || !Fast::suits({next.out.plain})) {
    return false;
  }
  const Arena::Scope scope(queue.scratch);
  const Tensor activated =
      next.out.plain ? next.out.plain : queue.scratch.matrix(DType::bf16, gemm.out.rows, gemm.out.cols / 2);
  const auto try_gated = next.kind == ActivationKind::swiglu ? try_epilogue<Kind::swiglu> : try_epilogue<Kind::geglu>;
  if (!try_gated(queue, gemm, activated, {})) return false;
  // A scale needs all of its row or strip, and a tile may have only a part.
  if (next.out.without_plain().wanted()) execute(Cast{activated, next.out.without_plain()}, queue);
  return true;
}

bool execute_as_one(const GemmThen<CacheWrite>& op, const Queue& queue) {
  CacheWrite write = op.next;
  set_input(write, op.gemm.out);
  return suits_an_epilogue(op.gemm, queue) && op.gemm.out && !op.gemm.addend && writes_whole_packs(write) &&
         kTile % write.heads.size == 0 && try_epilogue<Kind::cache>(queue, op.gemm, {}, write);
}

}  // namespace octavo::cuda
