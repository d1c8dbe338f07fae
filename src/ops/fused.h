#pragma once

#include <variant>

#include "ops/activation.h"
#include "ops/experts.h"
#include "ops/gemm.h"
#include "ops/loss.h"
#include "ops/paged.h"
#include "ops/rope.h"

namespace octavo {

/// A GEMM, and then an op whose input is `gemm.out`. A back end may run the two as one kernel, and otherwise they run
/// in turn. If `gemm.out` is only a shape and a type, the product need never reach memory.
template <class Next>
struct GemmThen {
  Gemm gemm;
  Next next;  ///< less its input

  Gemm product() const { return gemm; }
};

/// The same on a mixture's slots. Rows past the last expert's may stay as they are in every output.
template <class Next>
struct GroupedGemmThen : GemmThen<Next> {
  Routing routing;

  GroupedGemm product() const {
    return {this->gemm, std::is_same_v<Next, Activation> ? GroupedPass::forward : GroupedPass::input_grad, routing};
  }
};

inline void set_input(Activation& op, const Tensor& product) { op.x = product; }
inline void set_input(ActivationBackward& op, const Tensor& product) { op.grad = product; }
inline void set_input(NormBackward& op, const Tensor& product) { op.grad = product; }
inline void set_input(CausalAttentionBackward& op, const Tensor& product) { op.grad = product; }
inline void set_input(Rope& op, const Tensor& product) { op.x = product; }
inline void set_input(NormedRope& op, const Tensor& product) { op.x = product; }
inline void set_input(CrossEntropy& op, const Tensor& product) { op.logits = product; }
inline void set_input(CrossEntropyWithGrad& op, const Tensor& product) { op.logits = product; }

/// The product's keys and values may reach the cache alone.
inline void set_input(CacheWrite& op, const Tensor& product) {
  op.q = product.slice_cols(0, op.heads.query_cols());
  op.k = product.slice_cols(op.q.cols, op.heads.key_cols());
  op.v = product.slice_cols(op.q.cols + op.k.cols, op.heads.key_cols());
}

using FusedOp = std::variant<GemmThen<Activation>, GemmThen<ActivationBackward>, GemmThen<NormBackward>,
                             GemmThen<CausalAttentionBackward>, GemmThen<Rope>, GemmThen<NormedRope>,
                             GemmThen<CrossEntropy>, GemmThen<CrossEntropyWithGrad>, GemmThen<CacheWrite>,
                             GroupedGemmThen<Activation>, GroupedGemmThen<ActivationBackward>>;

}  // namespace octavo
