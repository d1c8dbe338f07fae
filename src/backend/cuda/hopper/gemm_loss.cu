// The softmax's sums in the epilogue of the head's GEMM, which spares a pass over the logits.

#include <cfloat>

#include "backend/cuda/hopper/fused_gemm.cuh"

namespace octavo::cuda {
namespace {

/// Of some logits: their maximum, and the sum of their exponentials relative to it.
struct alignas(8) PartialSum {
  float highest = -FLT_MAX;
  float total = 0;

  __device__ void raise_to(float value) {
    const float raised = fmaxf(highest, value);
    total *= fast_exp2((highest - raised) * kLog2E);
    highest = raised;
  }

  __device__ void add(const PartialSum& other) {
    raise_to(other.highest);
    total += other.total * fast_exp2((other.highest - highest) * kLog2E);
  }
};

struct SumArguments {
  Tensor logits;
  ByteRows out;
  PartialSum* sums;  ///< [tiles across, rows]
};

class SumExponentials : public SimpleEpilogue {
 public:
  using Arguments = SumArguments;

  __device__ explicit SumExponentials(const Arguments& arguments) : in_(arguments) {}

  __device__ void run(TilePlace place, StagedProduct& product) const {
    store(place, product);
    const int row = place.row + group_thread();
    const int cols = static_cast<int>(in_.logits.cols) - place.across * 2 * kTile;
    PartialSum sum;
#pragma unroll 1
    for (int first = 0; first < kPacks; first += kAtOnce) {
      Pack logits[kAtOnce];
      float highest = -FLT_MAX;
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        logits[n] = Fast::unpack(product.at(first / kPacksAcross, group_thread(), first % kPacksAcross + n));
        logits[n].keep(cols - (first + n) * kPack, -INFINITY);
        for (int i = 0; i < kPack; ++i) highest = fmaxf(highest, logits[n][i]);
      }
      sum.raise_to(highest);
      const float shift = -sum.highest * kLog2E;
#pragma unroll
      for (int i = 0; i < kAtOnce * kPack; ++i)
        sum.total += fast_exp2(fmaf(logits[i / kPack][i % kPack], kLog2E, shift));
    }
    if (row < in_.logits.rows) in_.sums[place.across * in_.logits.rows + row] = sum;
  }

 private:
  static constexpr int kPacks = 2 * kPacksAcross;
  static constexpr int kAtOnce = 4;

  __device__ void store(TilePlace place, StagedProduct& product) const {
    const int col = (place.across * kPacks + lane()) * kPack;
    if (col >= in_.logits.cols) return;
#pragma unroll 8
    for (int line = group_thread() / kWarp; line < kTile; line += kWarpsInGroup) {
      const uint4 pack = product.at(lane() / kPacksAcross, line, lane() % kPacksAcross);
      in_.out.store(place.row + line, 2 * col, pack);
    }
  }

  const Arguments& in_;
};

/// A block takes 32 rows, and each of its warps every eighth tile.
__global__ void finish_losses(const __grid_constant__ CrossEntropy op, const PartialSum* sums, int tiles) {
  __shared__ float2 by_warp[kWarps][kWarp];
  const int warp = threadIdx.x / kWarp;
  const int64_t row = min(int64_t{blockIdx.x} * kWarp + lane(), op.logits.rows - 1);
  PartialSum sum;
#pragma unroll 8
  for (int tile = warp; tile < tiles; tile += kWarps) sum.add(sums[tile * op.logits.rows + row]);
  by_warp[warp][lane()] = {sum.highest, sum.total};
  __syncthreads();
  if (warp != 0) return;
  for (int other = 1; other < kWarps; ++other) sum.add({by_warp[other][lane()].x, by_warp[other][lane()].y});
  const float log_sum = sum.highest + logf(sum.total);
  element<float>(op.log_sums, row) = log_sum;
  element<float>(op.losses, row) = log_sum - load_one(op.logits, row, element<int32_t>(op.targets, row));
}

}  // namespace

bool execute_as_one(const GemmThen<CrossEntropy>& op, const Queue& queue) {
  const Gemm& gemm = op.gemm;
  if (!suits_fused_gemm(gemm, queue) || gemm.a.values.dtype != DType::e4m3 || !gemm.out || gemm.out.cols < 2 * kTile)
    return false;
  const TileColumns columns = TileColumns::side_by_side(gemm.out.cols, kTile);
  auto* sums = static_cast<PartialSum*>(queue.scratch.bytes(columns.tiles * gemm.out.rows * sizeof(PartialSum)));
  launch_fused_gemm<SumExponentials>(queue, gemm, columns, {gemm.out, ByteRows::of(gemm.out), sums});
  CrossEntropy loss = op.next;
  loss.logits = gemm.out;
  launch(queue, finish_losses, blocks_for(gemm.out.rows, kWarp), loss, sums, columns.tiles);
  return true;
}

}  // namespace octavo::cuda
