#include "ops/contract.h"

namespace octavo {
namespace {

void check_flat(std::string_view op, const StepControl* control, const Tensor& first, const Tensor& second) {
  const Contract contract(op);
  contract.require(control != nullptr, "the step's state is absent");
  contract.plain("each buffer", first, 1, padded(first.cols));
  contract.vector("each buffer", second, first.dtype, first.cols);
  for (const Tensor& buffer : {first, second}) contract.has_padding("each buffer", buffer);
}

}  // namespace

void MuonMomentum::check() const { check_flat("muon momentum", control, grads, momentum); }

void MuonUpdate::check() const { check_flat("muon update", control, weights, direction); }

void Orthogonalize::check() const {
  for (const Tensor& matrix : matrices) Contract("orthogonalize").plain("each matrix", matrix);
}

void ClipScores::check() const {
  const Contract contract("clip scores");
  contract.require(control != nullptr && limit > 0 && head_size > 0, "it needs the step's state, a limit and a size");
  contract.vector("peaks", peaks, DType::f32, peaks.cols);
  contract.plain("queries", queries);
  contract.require(first_query >= 0 && first_query + queries.rows <= peaks.cols * head_size,
                   "the rows must lie within the heads");
}

}  // namespace octavo
