// A GEMM with a low-rank term, and with nothing after it but its addend.

#include "backend/cuda/hopper/store_epilogue.cuh"

namespace octavo::cuda {

void execute_with_low_rank(const Gemm& op, const Queue& queue) {
  Gemm product = op;
  product.addend = {};
  const bool is_e5m2 = op.a.values.dtype == DType::e5m2;
  if (!suits_fused_gemm(product, queue) || !Fast::suits({op.addend}) || (op.addend && is_e5m2)) {
    for (const Gemm& term : op.with_low_rank_apart()) {
      const Arena::Scope scope(queue.scratch);
      execute(term, queue);
    }
    return;
  }
  auto launch = op.addend ? launch_fused_gemm<Store<true>> : launch_fused_gemm<Store<false>>;
  if (is_e5m2) launch = launch_fused_gemm<Store<false>, DType::e5m2>;
  launch(queue, product, TileColumns::side_by_side(op.out.cols, kTile), {op.out, op.addend});
}

}  // namespace octavo::cuda
