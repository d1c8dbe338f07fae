// A grouped GEMM of training, with nothing after it but its addend.

#include "backend/cuda/hopper/fused_grouped_gemm.cuh"
#include "backend/cuda/hopper/grouped_gemm.h"
#include "backend/cuda/hopper/store_epilogue.cuh"

namespace octavo::cuda {
namespace {

template <DType kFormat>
auto launcher_for(const Gemm& op) {
  return op.addend ? launch_grouped_gemm<Store<true>, kFormat> : launch_grouped_gemm<Store<false>, kFormat>;
}

}  // namespace

bool try_fused_grouped_gemm(const GroupedGemm& op, const Queue& queue) {
  if (!suits_fused_gemm(op, queue)) return false;
  const Gemm& whole = op.whole;
  const auto launch =
      whole.a.values.dtype == DType::e5m2 ? launcher_for<DType::e5m2>(whole) : launcher_for<DType::e4m3>(whole);
  launch(queue, op, TileColumns::side_by_side(whole.out.cols, kTile), {whole.out, whole.addend});
  return true;
}

}  // namespace octavo::cuda
