// Rows from tokens to slots, and back.

#include "backend/cuda/producers/producer.cuh"
#include "backend/cuda/producers/row_producers.h"

namespace octavo::cuda {
namespace {

template <class Access>
struct DispatchFormula : SimpleFormula {
  struct Loaded {
    typename Access::Raw x;
    float weight;
    bool is_empty;
  };
  Dispatch op;

  __device__ Loaded load(int64_t slot, int64_t col) const {
    const int32_t choice = element<int32_t>(op.routing.choices, slot);
    const int32_t loaded = max(choice, 0);
    return {Access::load(op.x, loaded / static_cast<int32_t>(op.routing.rule.top_k), col),
            op.weighted ? element<float>(op.routing.weights, loaded) : 1.0F, choice < 0};
  }

  __device__ void compute(const Loaded& loaded, Column, Pack (&out)[1]) const {
    const Pack x = Access::unpack(loaded.x);
#pragma unroll
    for (int i = 0; i < kPack; ++i) out[0][i] = loaded.is_empty ? 0.0F : x[i] * loaded.weight;
  }
};

/// Of a block. The blocks that run together read so few columns of the tokens that those stay in L2.
constexpr int kTilesAcross = 4;

/// For one scale and FP8 alone. A block finds its slots' tokens once, and loads each tile while it writes the last.
__global__ void __launch_bounds__(kThreads, 2)
    dispatch_to_fp8(const __grid_constant__ Dispatch op, const __grid_constant__ Target out) {
  constexpr int kRows = kTile * kPacksAcross / kThreads;
  __shared__ TransposedTile turned[2];
  const int64_t top = int64_t{blockIdx.x} * kTile;
  const int pack = threadIdx.x % kPacksAcross;
  const auto quad_of = [](int n) { return n / kQuad * kQuadsInPass + static_cast<int>(threadIdx.x) / kPacksAcross; };
  const auto slot_of = [&](int n) { return top + quad_of(n) * kQuad + n % kQuad; };
  const int64_t live = op.live_rows != nullptr ? *op.live_rows : op.routing.choices.cols;
  int32_t tokens[kRows];
  float weights[kRows];
#pragma unroll
  for (int n = 0; n < kRows; ++n) {
    const int32_t choice = slot_of(n) < live ? element<int32_t>(op.routing.choices, slot_of(n)) : -1;
    tokens[n] = choice < 0 ? -1 : choice / static_cast<int32_t>(op.routing.rule.top_k);
    weights[n] = op.weighted && choice >= 0 ? element<float>(op.routing.weights, choice) : 1.0F;
  }
  const Scale scale = *out.scale;
  const int first = blockIdx.y * kTilesAcross * kTile;
  const int end = min(first + kTilesAcross * kTile, static_cast<int>(op.x.cols));
  uint4 rows[kRows];
  const auto load = [&](int n, int col) {
    rows[n] = tokens[n] >= 0 && col < end ? Fast::load(op.x, tokens[n], col) : uint4{};
  };
#pragma unroll
  for (int n = 0; n < kRows; ++n) load(n, first + pack * kPack);
  float amax = 0;
#pragma unroll 1
  for (int left = first; left < end; left += kTile) {
    TransposedTile& tile = turned[left / kTile % 2];
    uint2 codes[kQuad];
#pragma unroll
    for (int n = 0; n < kRows; ++n) {
      Pack values = Fast::unpack(rows[n]);
      load(n, left + kTile + pack * kPack);
#pragma unroll
      for (float& value : values.values) amax = sticky_max(amax, fabsf(value *= weights[n]));
      values = scaled_for_cast(values, scale.multiplier);
      codes[n % kQuad] = out.format == DType::e5m2 ? encode<__NV_E5M2>(values, 1) : encode<__NV_E4M3>(values, 1);
      store_codes<Fast>(out.fp8, slot_of(n), left + pack * kPack, codes[n % kQuad]);
      if (n % kQuad == kQuad - 1 && out.fp8_transposed.data != nullptr) tile.put(quad_of(n), pack, codes);
    }
    if (out.fp8_transposed.data == nullptr) continue;
    __syncthreads();
    tile.write(out.fp8_transposed, top, left);
  }
  if (out.record_amax) record_amax(amax, scale.amax, out.scale);
}

/// A block for each token.
template <class Access>
__global__ void __launch_bounds__(kThreads, 3) combine(const __grid_constant__ Combine op) {
  constexpr int kAtOnce = Access::kFast ? 8 : 2;
  const int64_t token = blockIdx.x;
  const int64_t end = (token + 1) * op.routing.rule.top_k;
  follow_earlier_kernel();
  for (int64_t col = threadIdx.x * kPack; col < op.out.cols; col += kThreads * kPack) {
    Pack total = op.addend.data != nullptr ? Access::unpack(Access::load(op.addend, token, col)) : Pack{};
    for (int64_t first = end - op.routing.rule.top_k; first < end; first += kAtOnce) {
      typename Access::Raw rows[kAtOnce];
      int32_t slots[kAtOnce];
      float weights[kAtOnce];
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) slots[n] = first + n < end ? element<int32_t>(op.routing.slots, first + n) : -1;
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        rows[n] = slots[n] >= 0 ? Access::load(op.x, slots[n], col) : typename Access::Raw{};
        weights[n] = op.weighted && slots[n] >= 0 ? element<float>(op.routing.weights, first + n) : 1.0F;
      }
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        const Pack values = Access::unpack(rows[n]);
        for (int i = 0; i < kPack; ++i) total[i] += weights[n] * values[i];
      }
    }
    Access::store(op.out, token, col, total);
  }
}

}  // namespace

void execute(const Dispatch& op, const Queue& queue) {
  const Layouts& out = op.out;
  if (!out.wanted() || run_by_rows(op, queue)) return;
  if (out.scale != nullptr && !out.plain && !out.column_sums && Fast::suits({op.x}) && op.x.cols % kPadding == 0) {
    const dim3 grid(blocks_for(op.routing.choices.cols, kTile), blocks_for(op.x.cols, kTilesAcross * kTile));
    return launch(queue, dispatch_to_fp8, grid, op, Target::of(out, 0, op.x.cols));
  }
  produce<DispatchFormula>(queue, op, Fast::suits({op.x}), {Target::of(op.out, 0, op.x.cols)},
                           {op.routing.choices.cols, op.x.cols, op.live_rows});
}

void execute(const Combine& op, const Queue& queue) {
  launch_as(queue, {.blocks = static_cast<unsigned>(op.out.rows), .follows = true},
            Fast::suits({op.x, op.addend, op.out}) ? combine<Fast> : combine<General>, op);
}

}  // namespace octavo::cuda
