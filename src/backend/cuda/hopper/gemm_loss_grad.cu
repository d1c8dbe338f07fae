// The loss and its gradient in the epilogue of a BF16 head's GEMM, with no pass over the logits at all.
//
// The epilogue writes exp(logit − level), where a row's level is its target's logit, which is quick to find beforehand.
// Those are the probabilities times a sum that is not known yet. Taking that sum from the target's entry then gives the
// gradient, times the same sum. Where a tile's logits lie so far above the level that the sum could overflow, the tile
// takes a higher one, and only such a row is rewritten afterwards.

#include "backend/cuda/hopper/fused_gemm.cuh"
#include "backend/cuda/hopper/partial_sums.cuh"

namespace octavo::cuda {
namespace {

constexpr float kLargestSum = 0x1p44F;  ///< of a tile's row

struct Exponentials {
  CrossEntropyWithGrad
      op;  ///< `factors` holds the levels at first, and `losses` the targets' logits as they were rounded
  ByteRows out;
  PartialSum* sums;  ///< [tiles across, rows]
  int tiles;
};

/// A warp for each row.
__global__ void find_levels(const __grid_constant__ Gemm gemm, const __grid_constant__ CrossEntropyWithGrad op) {
  const int64_t row = global_warp();
  if (row >= op.logits.rows) return;
  const int32_t target = element<int32_t>(op.targets, row);
  float total = 0;
#pragma unroll 4
  for (int col = lane() * kPack; col < gemm.a.values.cols; col += kWarp * kPack) {
    const Pack x = load_pack<Fast>(gemm.a.values, row, col);
    const Pack weights = load_pack<Fast>(gemm.b.values, target, col);
    for (int i = 0; i < kPack; ++i) total = fmaf(x[i], weights[i], total);
  }
  total = warp_sum(total);
  if (lane() == 0) element<float>(op.factors, row) = gemm.factor * total;
}

/// Eight lanes take a row, and a warp 32 rows. A thread keeps the figures of the row with its own number.
class Exponentiate : public SimpleEpilogue {
 public:
  using Arguments = Exponentials;

  __device__ explicit Exponentiate(const Arguments& arguments) : in_(arguments) {}

  __device__ void prepare(TilePlace place) {
    const int row = min(place.row + group_thread(), in_.out.rows - 1);
    level_ = element<float>(in_.op.factors, row);
    target_ = element<int32_t>(in_.op.targets, row) - place.across * 2 * kTile;
  }

  __device__ void run(TilePlace place, StagedProduct& product) const {
    const int cols = static_cast<int>(in_.op.logits.cols) - place.across * 2 * kTile;
    for (int col = cols; col < 2 * kTile; ++col) logit_at(product, col) = kMinusInfinity;
    __syncwarp();
    PartialSum sum{level_};
#pragma unroll 1
    for (bool is_last = false;; is_last = true) {
      sum.total = write_exponentials(place, product, sum.highest, cols);
      if (is_last || !__any_sync(kAllLanes, sum.total > kLargestSum)) break;
      if (sum.total > kLargestSum) sum.highest = highest_in_own_row(product);
    }
    const int row = place.row + group_thread();
    if (row >= in_.out.rows) return;
    in_.sums[int64_t{place.across} * in_.out.rows + row] = sum;
    if (target_ >= 0 && target_ < 2 * kTile) element<float>(in_.op.losses, row) = from_bf16(logit_at(product, target_));
  }

 private:
  static constexpr int kLanes = 8;
  static constexpr int kPacks = 2 * kPacksAcross;
  static constexpr uint16_t kMinusInfinity = 0xff80;

  __device__ static uint16_t& logit_at(StagedProduct& product, int col) {
    return reinterpret_cast<uint16_t*>(&product.across(group_thread(), col / kPack))[col % kPack];
  }

  __device__ static float highest_in_own_row(StagedProduct& product) {
    float highest = -FLT_MAX;
#pragma unroll 4
    for (int pack = 0; pack < kPacks; ++pack) {
      for (const float value : Fast::unpack(product.across(group_thread(), pack)).values)
        highest = fmaxf(highest, value);
    }
    return highest;
  }

  /// Returns the sum of the thread's own row. Shuffles are slow beside the tensor cores, so none waits for another.
  __device__ float write_exponentials(TilePlace place, StagedProduct& product, float level, int cols) const {
    const int within = lane() % kLanes;
    float shifts[kLanes];
    float totals[kLanes] = {};
#pragma unroll
    for (int pass = 0; pass < kLanes; ++pass) shifts[pass] = __shfl_sync(kAllLanes, -level * kLog2E, pass, kLanes);
#pragma unroll 1
    for (int pack = within; pack < kPacks; pack += kLanes) {
      const int top = group_thread() - within;
      uint4 raw[kLanes];
#pragma unroll
      for (int pass = 0; pass < kLanes; ++pass) raw[pass] = product.across(top + pass, pack);
      const ByteRows out{in_.out.data, in_.out.stride, pack * kPack < cols ? in_.out.rows : 0};
#pragma unroll
      for (int pass = 0; pass < kLanes; ++pass) {
        Pack values = Fast::unpack(raw[pass]);
        for (float& value : values.values) totals[pass] += value = fast_exp2(fmaf(value, kLog2E, shifts[pass]));
        out.store(place.row + top + pass, 2 * (place.across * kPacks + pack) * kPack, Fast::pack(values));
      }
    }
    return own_total<kLanes>(totals);
  }

  const Arguments& in_;
  float level_;
  int target_;  ///< within the tile
};

/// Brings all the tiles of a row to one level.
__device__ void relevel(const Exponentials& in, int64_t row, float level) {
  const Tensor& logits = in.op.logits;
#pragma unroll 4
  for (int col = threadIdx.x * kPack; col < logits.cols; col += kThreads * kPack) {
    const float factor = fast_exp2((in.sums[col / (2 * kTile) * logits.rows + row].highest - level) * kLog2E);
    Pack values = Fast::unpack(Fast::load(logits, row, col));
    for (float& value : values.values) value *= factor;
    Fast::store(logits, row, col, values);
  }
}

/// A block takes 32 rows.
__global__ void finish_gradients(const __grid_constant__ Exponentials in) {
  const CrossEntropyWithGrad& op = in.op;
  const int64_t top = int64_t{blockIdx.x} * kWarp;
  const int64_t row = min(top + lane(), op.logits.rows - 1);
  const bool is_real = row == top + lane();
  const PartialSum sum = PartialSum::of_row(in.sums + row, op.logits.rows, in.tiles);
  for (unsigned raised = __ballot_sync(kAllLanes, is_real && sum.highest > element<float>(op.factors, row));
       raised != 0; raised &= raised - 1) {
    const int source = __ffs(static_cast<int>(raised)) - 1;
    relevel(in, top + source, __shfl_sync(kAllLanes, sum.highest, source));
  }
  __syncthreads();
  if (threadIdx.x >= kWarp || !is_real) return;
  const float target = element<float>(op.losses, row) - sum.highest;
  store_one(op.logits, row, element<int32_t>(op.targets, row), fast_exp2(target * kLog2E) - sum.total);
  element<float>(op.losses, row) = logf(sum.total) - target;
  element<float>(op.factors, row) = element<float>(op.coefficients, row) / sum.total;
}

}  // namespace

bool execute_as_one(const GemmThen<CrossEntropyWithGrad>& op, const Queue& queue) {
  const Gemm& gemm = op.gemm;
  if (!suits_fused_bf16_gemm(gemm, queue) || !gemm.out || gemm.out.cols < 2 * kTile) return false;
  const TileColumns columns = TileColumns::side_by_side(gemm.out.cols, kTile);
  auto* sums = static_cast<PartialSum*>(queue.scratch.bytes(columns.tiles * gemm.out.rows * sizeof(PartialSum)));
  Exponentials in{op.next, ByteRows::of(gemm.out), sums, columns.tiles};
  in.op.logits = gemm.out;
  launch(queue, find_levels, blocks_for(gemm.out.rows, kWarps), gemm, in.op);
  launch_fused_gemm<Exponentiate, DType::bf16>(queue, gemm, columns, in);
  launch(queue, finish_gradients, blocks_for(gemm.out.rows, kWarp), in);
  return true;
}

}  // namespace octavo::cuda
