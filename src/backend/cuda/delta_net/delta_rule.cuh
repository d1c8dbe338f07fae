#pragma once

// The delta rule has two sets of kernels: by chunks on the tensor cores, and token by token for all that those refuse.

#include "backend/cuda/delta_net/chunks.cuh"

namespace octavo::cuda {

/// Either backward pass writes the gradients of the values and of the gates, and leaves the rest here.
struct HeadGrads {
  /// [rows, value heads × 2 × key size]: what each gives its query and its key, as if their lengths were constants
  Tensor shared;
  Tensor decay_terms;  ///< FP32 [rows, 2 × value heads]: of the gradients of the log rates, and then of the biases

  __device__ void write_gates(const DeltaRuleBackward& op, int64_t row, int64_t head, float strength_logit_grad,
                              float log_decay_grad, const ValueAndSlope& log_of_decay) const {
    const int64_t second = op.forward.shape.value_heads + head;
    store_one(op.gates_grad, row, head, strength_logit_grad);
    store_one(op.gates_grad, row, second, log_decay_grad * log_of_decay.slope);
    *address<float>(decay_terms, row, head) = log_decay_grad * log_of_decay.value;
    *address<float>(decay_terms, row, second) = log_decay_grad * log_of_decay.slope;
  }
};

void run_by_tokens(const DeltaRule& op, const Queue& queue);
void run_by_tokens(const DeltaRuleBackward& op, const HeadGrads& grads, const Queue& queue);

/// Whether the GPU has the shared memory that the chunks take, as an A100 and an H100 have.
bool has_room_for_chunks();
/// For aligned BF16 and heads of kLargestDeltaHead.
void run_by_chunks(const DeltaRule& op, const Queue& queue);
void run_by_chunks(const DeltaRuleBackward& op, const HeadGrads& grads, const Queue& queue);

}  // namespace octavo::cuda
