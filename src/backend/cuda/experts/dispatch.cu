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
  const int64_t token = blockIdx.x;
  const int64_t top_k = op.routing.rule.top_k;
  for (int64_t col = threadIdx.x * kPack; col < op.out.cols; col += kThreads * kPack) {
    Pack total = op.addend.data != nullptr ? load_pack<Access>(op.addend, token, col) : Pack{};
    for (int64_t choice = token * top_k; choice < (token + 1) * top_k; ++choice) {
      const int32_t slot = element<int32_t>(op.routing.slots, choice);
      if (slot < 0) continue;
      const float weight = op.weighted ? element<float>(op.routing.weights, choice) : 1.0F;
      const Pack values = load_pack<Access>(op.x, slot, col);
#pragma unroll
      for (int i = 0; i < kPack; ++i) total[i] += weight * values[i];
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
  launch(queue, Fast::suits({op.x, op.addend, op.out}) ? combine<Fast> : combine<General>,
         static_cast<unsigned>(op.out.rows), op);
}

}  // namespace octavo::cuda
