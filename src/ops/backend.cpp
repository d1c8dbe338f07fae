#include "ops/backend.h"

namespace octavo {
namespace {

template <class Both>
Both with_product_in(Arena& arena, Both op) {
  Tensor& product = op.gemm.out;
  if (!product) product = arena.matrix(product.dtype, product.rows, product.cols);
  set_input(op.next, product);
  return op;
}

template <class Both>
void check(const Both& op) {
  Arena dry;
  const Both whole = with_product_in(dry, op);
  whole.product().check();
  whole.next.check();
}

}  // namespace

void Backend::run(const Op& op, Arena& scratch) {
  std::visit([](const auto& alternative) { alternative.check(); }, op);
  const Arena::Scope scope(scratch);
  execute(op, scratch);
  if (watcher_) watcher_(cost_of(op));
}

void Backend::run(const FusedOp& op, Arena& scratch) {
  std::visit([](const auto& alternative) { check(alternative); }, op);
  const Arena::Scope scope(scratch);
  if (execute_as_one(op, scratch)) {
    if (watcher_) watcher_(cost_of(op));
    return;
  }
  const auto in_turn = [&](const auto& alternative) {
    const auto whole = with_product_in(scratch, alternative);
    run(whole.product(), scratch);
    run(whole.next, scratch);
  };
  std::visit(in_turn, op);
}

void Backend::copy_bytes(const void* from, void* to, size_t count) {
  if (count == 0) return;
  const auto size = static_cast<int64_t>(count);
  copy(Tensor::dense(const_cast<void*>(from), DType::e4m3, 1, size), Tensor::dense(to, DType::e4m3, 1, size));
  synchronize();
}

}  // namespace octavo
