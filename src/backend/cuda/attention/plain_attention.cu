// Attention for FP32, and for what no other kernel takes. A warp takes one head of one token, and nothing is atomic.

#include "backend/cuda/attention/plain_attention.h"
#include "backend/cuda/head_vector.cuh"

namespace octavo::cuda {
namespace {

struct Span {
  int64_t begin;
  int64_t end;
};

/// The rows of the document that holds `row`. Past the last document, a span in which `row` sees nothing.
__device__ Span document_of(const Documents& documents, int64_t row) {
  if (documents.starts == nullptr) {
    const int64_t begin = row / documents.longest * documents.longest;
    return {begin, begin + documents.longest};
  }
  if (row >= documents.starts[documents.count]) return {row + 1, row};
  int64_t low = 0;
  for (int64_t high = documents.count; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    (documents.starts[middle] <= row ? low : high) = middle;
  }
  return {documents.starts[low], documents.starts[low + 1]};
}

/// The keys that a query sees.
__device__ Span keys_of(const CausalAttention& op, int64_t row) {
  const int64_t begin = document_of(op.documents, row).begin;
  const int64_t end = row + 1;
  return {op.window > 0 ? max(begin, end - op.window) : begin, end};
}

/// The queries that see a key.
__device__ Span queries_of(const CausalAttention& op, int64_t key) {
  const int64_t end = document_of(op.documents, key).end;
  return {key, op.window > 0 ? min(end, key + op.window) : end};
}

__global__ void attend(const __grid_constant__ CausalAttention op, float scale) {
  const Heads& heads = op.heads;
  const int64_t row = global_warp() / heads.queries;
  const int64_t head = global_warp() % heads.queries;
  if (row >= op.q.rows) return;
  const int64_t key_head = head / (heads.queries / heads.keys);
  const HeadVector q = HeadVector::load(op.q, row, head, heads.size);
  RunningSoftmax mixed;
  for (auto [key, end] = keys_of(op, row); key < end; ++key) {
    const HeadVector v = HeadVector::load(op.v, key, key_head, heads.size);
    mixed.add(soft_capped(scale * q.dot(HeadVector::load(op.k, key, key_head, heads.size)), op.cap), v);
  }
  mixed.result().store(op.out, row, head, heads.size);
  if (lane() == 0) element<float>(op.log_sums, global_warp()) = mixed.highest + logf(mixed.total);
}

/// Also leaves grad · out in `means`, for the kernel that follows.
__global__ void query_grads(const __grid_constant__ CausalAttentionBackward op, float scale, float* means) {
  const CausalAttention& forward = op.forward;
  const Heads& heads = forward.heads;
  const int64_t row = global_warp() / heads.queries;
  const int64_t head = global_warp() % heads.queries;
  if (row >= forward.q.rows) return;
  const int64_t key_head = head / (heads.queries / heads.keys);
  const HeadVector q = HeadVector::load(forward.q, row, head, heads.size);
  const HeadVector grad = HeadVector::load(op.grad, row, head, heads.size);
  const float mean = grad.dot(HeadVector::load(forward.out, row, head, heads.size));
  const float log_sum = element<float>(forward.log_sums, global_warp());
  HeadVector q_grad;
  for (auto [key, end] = keys_of(forward, row); key < end; ++key) {
    const HeadVector k = HeadVector::load(forward.k, key, key_head, heads.size);
    const HeadVector v = HeadVector::load(forward.v, key, key_head, heads.size);
    const float score = soft_capped(scale * q.dot(k), forward.cap);
    q_grad.add(k, scale * soft_cap_slope(score, forward.cap) * expf(score - log_sum) * (grad.dot(v) - mean));
  }
  q_grad.store(op.q_grad, row, head, heads.size);
  if (lane() == 0) means[global_warp()] = mean;
}

__global__ void key_grads(const __grid_constant__ CausalAttentionBackward op, float scale, const float* means) {
  const CausalAttention& forward = op.forward;
  const Heads& heads = forward.heads;
  const int64_t key = global_warp() / heads.keys;
  const int64_t key_head = global_warp() % heads.keys;
  if (key >= forward.k.rows) return;
  const int64_t group = heads.queries / heads.keys;
  const HeadVector k = HeadVector::load(forward.k, key, key_head, heads.size);
  const HeadVector v = HeadVector::load(forward.v, key, key_head, heads.size);
  HeadVector k_grad;
  HeadVector v_grad;
  for (auto [row, end] = queries_of(forward, key); row < end; ++row) {
    for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
      const HeadVector q = HeadVector::load(forward.q, row, head, heads.size);
      const HeadVector grad = HeadVector::load(op.grad, row, head, heads.size);
      const int64_t index = row * heads.queries + head;
      const float score = soft_capped(scale * q.dot(k), forward.cap);
      const float weight = expf(score - element<float>(forward.log_sums, index));
      v_grad.add(grad, weight);
      k_grad.add(q, scale * soft_cap_slope(score, forward.cap) * weight * (grad.dot(v) - means[index]));
    }
  }
  k_grad.store(op.k_grad, key, key_head, heads.size);
  v_grad.store(op.v_grad, key, key_head, heads.size);
}

}  // namespace

void run_plain_attention(const CausalAttention& op, const Queue& queue) {
  note_plain_attention(op.q,
                       op.heads.size % kPack != 0
                           ? "the head size of " + std::to_string(op.heads.size) + " is no multiple of 8"
                           : "its tensors are not aligned",
                       queue);
  launch(queue, attend, blocks_for(op.q.rows * op.heads.queries, kWarps), op, op.heads.softmax_scale());
}

void run_plain_attention(const CausalAttentionBackward& op, const Queue& queue) {
  const Heads& heads = op.forward.heads;
  auto* means = queue.scratch.vector(DType::f32, op.grad.rows * heads.queries).as<float>();
  launch(queue, query_grads, blocks_for(op.grad.rows * heads.queries, kWarps), op, heads.softmax_scale(), means);
  launch(queue, key_grads, blocks_for(op.grad.rows * heads.keys, kWarps), op, heads.softmax_scale(), means);
}

}  // namespace octavo::cuda
