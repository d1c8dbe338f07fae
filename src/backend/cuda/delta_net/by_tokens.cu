// The delta rule in FP32 and at any size. A block takes one value head through a document.

#include <cmath>

#include "backend/cuda/delta_net/delta_rule.cuh"
#include "backend/cuda/delta_net/head_state.cuh"

namespace octavo::cuda {
namespace {

/// In the backward pass, where each has states of its own in the workspace.
constexpr int64_t kDocumentsAtOnce = 4;

__device__ TokenFactors share_token(const DeltaRule& op, int64_t row, int64_t head, SharedToken& token) {
  for (int own = threadIdx.x; own < op.shape.head_channels(); own += kThreads)
    token.set(op.shape, own, load_one(op.qkv, row, op.shape.channel_of(head, own)));
  __syncthreads();
  return {op.shape, op.decay, op.gates, row, head, token};
}

__global__ void __launch_bounds__(kThreads) recur(const __grid_constant__ DeltaRule op) {
  __shared__ SharedToken token;
  const DeltaShape& shape = op.shape;
  const int64_t head = blockIdx.y;
  int64_t document = blockIdx.x;
  const int32_t from = op.cache.move(document).from;
  if (from == StateMove::kGoesOn) return;
  HeadState state;
  state.load(shape, from >= 0 ? op.cache.head(shape, from, head) : nullptr);
  token.clear();
  do {
    const DocumentChunk whole = first_chunk(op.documents, op.out.rows, document);
    for (int64_t row = whole.begin; row < whole.end; ++row) {
      const Strip out = state.advance(token, share_token(op, row, head, token));
      store_head(op.out, row, head * shape.value_size, shape.value_size, out);
    }
    if (const int32_t to = op.cache.move(document).to; to >= 0) state.store(shape, op.cache.head(shape, to, head));
  } while (goes_on_after(op.cache, document++, op.documents.count));
}

/// `state` is that before the row, and `grad` goes from after it to before it.
__device__ void step_back(const DeltaRuleBackward& op, const HeadGrads& grads, int64_t row, SharedToken& token,
                          HeadState& state, HeadState& grad) {
  const DeltaShape& shape = op.forward.shape;
  const int64_t head = blockIdx.y;
  const TokenFactors factors = share_token(op.forward, row, head, token);
  Strip out_grad;
#pragma unroll
  for (int i = 0; i < kOwnValues; ++i)
    out_grad.at[i] =
        own_value(i) < shape.value_size ? load_one(op.grad, row, head * shape.value_size + own_value(i)) : 0;

  Strip known{};
  Strip value_grad{};
#pragma unroll
  for (int r = 0; r < kOwnKeys; ++r) {
    const float key = factors.k * token.at(1, own_key(r));
    state.rows[r].scale(factors.decay);
    grad.rows[r].add(factors.q * token.at(0, own_key(r)), out_grad);
    known.add(key, state.rows[r]);
    value_grad.add(factors.strength * key, grad.rows[r]);
  }
  token.add_up(known, value_grad);
  Strip error = token.parts[2][lane()];
  error.add(-1, known);

  float log_decay_grad = 0;
#pragma unroll
  for (int r = 0; r < kOwnKeys; ++r) {
    const float key = factors.k * token.at(1, own_key(r));
    const float q_grad = warp_sum(state.rows[r].dot(out_grad) + factors.strength * key * error.dot(out_grad));
    const float k_grad = warp_sum(factors.strength * grad.rows[r].dot(error) - state.rows[r].dot(value_grad));
    if (lane() == 0 && own_key(r) < shape.key_size) {
      store_one(grads.shared, row, 2 * head * shape.key_size + own_key(r), factors.q * q_grad);
      store_one(grads.shared, row, (2 * head + 1) * shape.key_size + own_key(r), factors.k * k_grad);
    }
    grad.rows[r].add(-key, value_grad);
    log_decay_grad += grad.rows[r].dot(state.rows[r]);
    grad.rows[r].scale(factors.decay);
  }
  store_head(op.qkv_grad, row, shape.channel_of(head, 2 * shape.key_size), shape.value_size, value_grad);
  const float strength_grad = warp_sum(value_grad.dot(error)) * (1 - factors.strength);
  log_decay_grad = block_sum(log_decay_grad);  // whose barriers also let the next token take this one's place
  if (threadIdx.x == 0) grads.write_gates(op, row, head, strength_grad, log_decay_grad, factors.log_of_decay);
}

/// A block keeps the state at the start of each stretch of its document, and those within one stretch. Each thread
/// reads back only what it has written.
__global__ void __launch_bounds__(kThreads)
    recur_back(const __grid_constant__ DeltaRuleBackward op, const HeadGrads grads, int64_t stretch, float* workspace) {
  __shared__ SharedToken token;
  const DeltaRule& forward = op.forward;
  const DeltaShape& shape = forward.shape;
  const int64_t head = blockIdx.y;
  const auto kept = [&](int64_t index) {
    return workspace + ((head * gridDim.x + blockIdx.x) * 2 * stretch + index) * shape.history_offset();
  };
  token.clear();
  HeadState state;
  HeadState grad;
  for (int64_t document = blockIdx.x; document < forward.documents.count; document += gridDim.x) {
    const DocumentChunk whole = first_chunk(forward.documents, op.grad.rows, document);
    const int64_t stretches = ceil_div(whole.end - whole.begin, stretch);
    state.load(shape, nullptr);
    grad.load(shape, nullptr);
    for (int64_t done = 0; whole.begin + done < whole.end; ++done) {
      if (done % stretch == 0) state.store(shape, kept(stretch + done / stretch));
      state.advance(token, share_token(forward, whole.begin + done, head, token));
    }
    for (int64_t index = stretches - 1; index >= 0; --index) {
      const int64_t first = whole.begin + index * stretch;
      const int64_t count = min(stretch, whole.end - first);
      state.load(shape, kept(stretch + index));
      for (int64_t row = 0; row < count; ++row) {
        state.store(shape, kept(row));
        state.advance(token, share_token(forward, first + row, head, token));
      }
      for (int64_t row = count - 1; row >= 0; --row) {
        state.load(shape, kept(row));
        step_back(op, grads, first + row, token, state, grad);
      }
    }
  }
}

}  // namespace

void run_by_tokens(const DeltaRule& op, const Queue& queue) {
  launch(queue, recur, {static_cast<unsigned>(op.documents.count), static_cast<unsigned>(op.shape.value_heads)}, op);
}

void run_by_tokens(const DeltaRuleBackward& op, const HeadGrads& grads, const Queue& queue) {
  const DeltaShape& shape = op.forward.shape;
  const Documents& documents = op.forward.documents;
  const int64_t stretch = std::llround(std::sqrt(documents.longest)) + 1;
  const int64_t at_once = std::min(documents.count, kDocumentsAtOnce);
  const Tensor workspace =
      queue.scratch.vector(DType::f32, at_once * shape.value_heads * 2 * stretch * shape.history_offset());
  launch(queue, recur_back, {static_cast<unsigned>(at_once), static_cast<unsigned>(shape.value_heads)}, op, grads,
         stretch, workspace.as<float>());
}

}  // namespace octavo::cuda
