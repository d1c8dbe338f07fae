#include "backend/cuda/delta_net/delta_rule.cuh"
#include "backend/cuda/head_packs.cuh"

namespace octavo::cuda {
namespace {

static_assert(kHeadLanes * kPack >= kLargestDeltaHead);

/// Sums what the value heads give a query or a key, and takes out the part along it, which changes only its length.
template <class Access>
__global__ void __launch_bounds__(kThreads)
    join_heads(const __grid_constant__ DeltaRuleBackward op, const Tensor shared) {
  const DeltaShape& shape = op.forward.shape;
  const int64_t rows = start_of(op.forward.documents, op.forward.documents.count, op.grad.rows);
  const int64_t index = global_thread() / kHeadLanes;
  const int64_t row = index / (2 * shape.key_heads);
  const int64_t own = index % (2 * shape.key_heads);  // the queries, and then the keys
  const int64_t col = threadIdx.x % kHeadLanes * kPack;
  const bool is_live = row < rows && col < shape.key_size;
  const auto head_of = [&](const Tensor& all, int64_t head) {
    return columns_of(all, head * shape.key_size, shape.key_size);
  };
  const Pack x = is_live ? load_pack<Access>(head_of(op.forward.qkv, own), row, col) : Pack{};
  Pack grad{};
  for (int64_t member = 0; is_live && member < shape.group(); ++member) {
    const int64_t head = own % shape.key_heads * shape.group() + member;
    grad += load_pack<Access>(head_of(shared, 2 * head + own / shape.key_heads), row, col);
  }
  float squares = 0;
  float along = 0;
  for (int i = 0; i < kPack; ++i) {
    squares += x[i] * x[i];
    along += x[i] * grad[i];
  }
  const float share = head_sum(along) / (head_sum(squares) + kLengthEpsilon);
  for (int i = 0; i < kPack; ++i) grad[i] -= share * x[i];
  if (is_live) Access::store(head_of(op.qkv_grad, own), row, col, grad);
}

bool suits_chunks(const DeltaShape& shape, std::initializer_list<Tensor> tensors, const Queue& queue) {
  return shape.key_size == kLargestDeltaHead && shape.value_size == kLargestDeltaHead && Fast::suits(tensors) &&
         !queue.gpu.plain_attention && has_room_for_chunks();
}

}  // namespace

void execute(const DeltaRule& op, const Queue& queue) {
  suits_chunks(op.shape, {op.qkv, op.out}, queue) ? run_by_chunks(op, queue) : run_by_tokens(op, queue);
  zero_after(op.documents, op.out, queue);
}

void execute(const DeltaRuleBackward& op, const Queue& queue) {
  const DeltaRule& forward = op.forward;
  const DeltaShape& shape = forward.shape;
  const int64_t rows = op.grad.rows;
  const HeadGrads grads{queue.scratch.matrix(op.qkv_grad.dtype, rows, 2 * shape.value_heads * shape.key_size),
                        queue.scratch.matrix(DType::f32, rows, 2 * shape.value_heads)};
  suits_chunks(shape, {forward.qkv, op.grad, op.qkv_grad}, queue) ? run_by_chunks(op, grads, queue)
                                                                  : run_by_tokens(op, grads, queue);
  const bool fast = shape.key_size % kPack == 0 && Fast::suits({forward.qkv, op.qkv_grad});
  launch(queue, fast ? join_heads<Fast> : join_heads<General>, blocks_for(rows * 2 * shape.key_heads, kHeadsInBlock),
         op, grads.shared);
  for (const Tensor& out : {op.qkv_grad, op.gates_grad, grads.decay_terms}) zero_after(forward.documents, out, queue);
  const int64_t heads = shape.value_heads;
  execute(Cast{grads.decay_terms.slice_cols(0, heads), {.column_sums = op.decay_grads.log_rates}}, queue);
  execute(Cast{grads.decay_terms.slice_cols(heads, heads), {.column_sums = op.decay_grads.step_biases}}, queue);
}

}  // namespace octavo::cuda
