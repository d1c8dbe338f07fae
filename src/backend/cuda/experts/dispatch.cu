// Rows from tokens to slots, and back.

#include "backend/cuda/producer.cuh"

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

/// A block for each token.
template <class Access>
__global__ void combine(const __grid_constant__ Combine op) {
  constexpr int kAtOnce = 4;
  const int64_t token = blockIdx.x;
  const int64_t end = (token + 1) * op.routing.rule.top_k;
  follow_earlier_kernel();
  for (int64_t col = threadIdx.x * kPack; col < op.out.cols; col += kThreads * kPack) {
    Pack total = op.addend.data != nullptr ? load_pack<Access>(op.addend, token, col) : Pack{};
    for (int64_t first = end - op.routing.rule.top_k; first < end; first += kAtOnce) {
      typename Access::Raw rows[kAtOnce];
      float weights[kAtOnce];
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        const int32_t slot = first + n < end ? element<int32_t>(op.routing.slots, first + n) : -1;
        weights[n] = op.weighted && slot >= 0 ? element<float>(op.routing.weights, first + n) : 1.0F;
        rows[n] = slot >= 0 ? Access::load(op.x, slot, col) : typename Access::Raw{};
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
  if (!op.out.wanted()) return;
  produce<DispatchFormula>(queue, op, Fast::suits({op.x}), {Target::of(op.out, 0, op.x.cols)},
                           {op.routing.choices.cols, op.x.cols, op.live_rows});
}

void execute(const Combine& op, const Queue& queue) {
  launch_as(queue, {.blocks = static_cast<unsigned>(op.out.rows), .follows = true},
            Fast::suits({op.x, op.addend, op.out}) ? combine<Fast> : combine<General>, op);
}

}  // namespace octavo::cuda
