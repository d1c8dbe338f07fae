#include "backend/cuda/producers/producer.cuh"

namespace octavo::cuda {
namespace {

template <class Access>
struct DropoutFormula : SimpleFormula {
  static constexpr unsigned kSummed = 1;
  static constexpr int kRowsAtOnce = 2;
  struct Loaded {
    typename Access::Raw x;
    typename Access::Raw addend;
    uint64_t words[kPack / Mask::kPerWord];
  };
  Dropout op;

  __device__ Loaded load(int64_t row, int64_t col) const {
    return {Access::load(op.x, row, col),
            op.addend.data != nullptr ? Access::load(op.addend, row, col) : typename Access::Raw{},
            {op.mask.bits(row, col), op.mask.bits(row, col + Mask::kPerWord)}};
  }

  __device__ void compute(const Loaded& loaded, Column, Pack (&out)[1]) const {
    const Pack x = Access::unpack(loaded.x);
    const Pack addend = Access::unpack(loaded.addend);
#pragma unroll
    for (int i = 0; i < kPack; ++i) out[0][i] = x[i] * op.mask.factor(loaded.words[i / Mask::kPerWord], i) + addend[i];
  }
};

}  // namespace

void execute(const Dropout& op, const Queue& queue) {
  produce<DropoutFormula>(queue, op, Fast::suits({op.x, op.addend}), {Target::of(op.out, 0, op.x.cols)},
                          {op.x.rows, op.x.cols, op.live_rows});
}

}  // namespace octavo::cuda
