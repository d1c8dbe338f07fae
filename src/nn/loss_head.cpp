#include "nn/loss_head.h"

#include <algorithm>
#include <bit>

namespace octavo {

int64_t LossHead::chunk_size() const {
  // Each chunk reads and writes the weight's whole gradient, so small ones are slow.
  constexpr int64_t kMostLogits = int64_t{1} << 29;
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(kMostLogits / linear.outputs, 256, 4096)));
}

void LossHead::add_loss(const Context& context, const Tensor& hidden, const Predictions& chunk, float* loss,
                        const Tensor& hidden_grad) const {
  const Context head = context.with_live_rows(nullptr);  // spare places are zeroed by their row and weight
  const Arena::Scope scope(head.scratch);
  const int64_t count = chunk.rows.cols;
  Layouts x = linear.forward_input(head, count, {});
  if (hidden_grad) x = x.with_transposed(linear.keep_cast_input(head.scratch, count));
  const Tensor logits = head.temporary(count, linear.outputs);
  const Tensor losses = head.scratch.vector(DType::f32, count);
  const Tensor log_sums = head.scratch.vector(DType::f32, count);

  head.produce(Gather{.table = hidden, .ids = chunk.rows, .out = x});
  linear.forward_then(head, x, logits, CrossEntropy{{}, chunk.targets, losses, log_sums});
  head.run(Dot{losses, chunk.weights, loss});
  if (!hidden_grad) return;

  const Layouts logits_grad = linear.output_grad(head, count, linear.fp8() ? Tensor{} : logits);
  head.produce(CrossEntropyBackward{logits, chunk.targets, log_sums, chunk.weights, logits_grad});
  linear.backward(head, logits_grad, x, [&](const Tensor& x_grad, const Layouts& /*nothing*/) {
    head.run(ScatterAdd{.x = x_grad, .ids = chunk.rows, .table = hidden_grad});
  });
}

}  // namespace octavo
