// A grouped GEMM of training, with nothing after it but its addend.

#include "backend/cuda/hopper/fused_grouped_gemm.cuh"
#include "backend/cuda/hopper/grouped_gemm.h"
#include "backend/cuda/hopper/store_epilogue.cuh"

namespace octavo::cuda {
namespace {

template <DType kFormat>
void launch_for(const GroupedGemm& op, const Queue& queue) {
  const Gemm& whole = op.whole;
  const TileColumns columns = TileColumns::side_by_side(whole.out.cols, kTile);
  if (whole.addend) return launch_grouped_gemm<Store<true>, kFormat>(queue, op, columns, {whole.out, whole.addend});
  launch_grouped_gemm<Store<false>, kFormat>(queue, op, columns, {whole.out, {}});
}

}  // namespace

bool try_fused_grouped_gemm(const GroupedGemm& op, const Queue& queue) {
  if (!suits_fused_gemm(op, queue)) return false;
  op.whole.a.values.dtype == DType::e5m2 ? launch_for<DType::e5m2>(op, queue) : launch_for<DType::e4m3>(op, queue);
  return true;
}

}  // namespace octavo::cuda
