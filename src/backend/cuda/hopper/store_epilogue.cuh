#pragma once

// The epilogue of a GEMM with nothing after it but its addend.

#include "backend/cuda/hopper/fused_gemm.cuh"

namespace octavo::cuda {

struct StoreArguments {
  Tensor out;
  Tensor addend;
};

/// A lane takes one pack of every fourth row. What it writes is read next, so it is to stay in L2.
template <bool kAdds>
class Store : public SimpleEpilogue {
 public:
  using Arguments = StoreArguments;

  __device__ explicit Store(const Arguments& arguments) : in_(arguments) {}

  __device__ void prepare(TilePlace place) {
    if (col_at(place) >= in_.out.cols) return;
#pragma unroll
    for (int pass = 0; kAdds && pass < kPasses; ++pass)
      addends_[pass] = Fast::load(in_.addend, min(int64_t{place.row + line_at(pass)}, in_.out.rows - 1), col_at(place));
  }

  __device__ void run(TilePlace place, StagedProduct& product) const {
    if (col_at(place) >= padded(in_.out.cols)) return;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      uint4 raw = product.across(line_at(pass), lane());
      if constexpr (kAdds)
        raw = {sum(raw.x, addends_[pass].x), sum(raw.y, addends_[pass].y), sum(raw.z, addends_[pass].z),
               sum(raw.w, addends_[pass].w)};
      const int row = place.row + line_at(pass);
      if (row < in_.out.rows) *reinterpret_cast<uint4*>(address<uint16_t>(in_.out, row, col_at(place))) = raw;
    }
  }

 private:
  static constexpr int kPasses = kTile / kWarpsInGroup;

  __device__ static int line_at(int pass) { return pass * kWarpsInGroup + group_thread() / kWarp; }
  __device__ static int col_at(TilePlace place) { return place.across * 2 * kTile + lane() * kPack; }

  __device__ static uint32_t sum(uint32_t a, uint32_t b) {
    return Fast::pair(half_of(a, 0) + half_of(b, 0), half_of(a, 1) + half_of(b, 1));
  }

  const Arguments& in_;
  uint4 addends_[kAdds ? kPasses : 1] = {};
};

}  // namespace octavo::cuda
