// The softmax's sums in the epilogue of the head's GEMM, which spares a pass over the logits.

#include "backend/cuda/hopper/fused_gemm.cuh"
#include "backend/cuda/hopper/partial_sums.cuh"

namespace octavo::cuda {
namespace {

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
    store_tile(product, place, in_.out, static_cast<int>(in_.logits.cols));
    const int row = place.row + group_thread();
    const int cols = static_cast<int>(in_.logits.cols) - place.across * 2 * kTile;
    PartialSum sum;
#pragma unroll 1
    for (int first = 0; first < kPacks; first += kAtOnce) {
      Pack logits[kAtOnce];
      float highest = -FLT_MAX;
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        logits[n] = Fast::unpack(product.across(group_thread(), first + n));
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

  const Arguments& in_;
};

/// A block takes 32 rows.
__global__ void finish_losses(const __grid_constant__ CrossEntropy op, const PartialSum* sums, int tiles) {
  const int64_t row = min(int64_t{blockIdx.x} * kWarp + lane(), op.logits.rows - 1);
  const PartialSum sum = PartialSum::of_row(sums + row, op.logits.rows, tiles);
  if (threadIdx.x >= kWarp) return;
  const float log_sum = sum.highest + logf(sum.total);
  element<float>(op.log_sums, row) = log_sum;
  element<float>(op.losses, row) = log_sum - load_one(op.logits, row, element<int32_t>(op.targets, row));
}

}  // namespace

bool execute_as_one(const GemmThen<CrossEntropy>& op, const Queue& queue) {
  const Gemm& gemm = op.gemm;
  const bool is_fp8 = suits_fused_gemm(gemm, queue) && gemm.a.values.dtype == DType::e4m3;
  if (!(is_fp8 || suits_fused_bf16_gemm(gemm, queue)) || !gemm.out || gemm.out.cols < 2 * kTile) return false;
  const TileColumns columns = TileColumns::side_by_side(gemm.out.cols, kTile);
  auto* sums = static_cast<PartialSum*>(queue.scratch.bytes(columns.tiles * gemm.out.rows * sizeof(PartialSum)));
  (is_fp8 ? launch_fused_gemm<SumExponentials>
          : launch_fused_gemm<SumExponentials, DType::bf16>)(queue, gemm, columns,
                                                             {gemm.out, ByteRows::of(gemm.out), sums});
  CrossEntropy loss = op.next;
  loss.logits = gemm.out;
  launch(queue, finish_losses, blocks_for(gemm.out.rows, kWarp), loss, sums, columns.tiles);
  return true;
}

}  // namespace octavo::cuda
