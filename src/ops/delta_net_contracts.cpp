// The contracts of the delta-net's ops and of the gates.

#include "ops/contract.h"

namespace octavo {
namespace {

void check_shape(const Contract& contract, const DeltaShape& shape) {
  contract.require(shape.key_heads > 0 && shape.value_heads > 0 && shape.value_heads % shape.key_heads == 0,
                   "the key heads must divide the value heads");
  contract.require(
      std::min(shape.key_size, shape.value_size) > 0 && std::max(shape.key_size, shape.value_size) <= kLargestDeltaHead,
      "a head is empty or too large");
  contract.require(shape.taps > 0 && shape.taps <= kMostTaps, "the convolution has no taps, or too many");
}

void check_runs(const Contract& contract, const DeltaShape& shape, const Documents& documents,
                const RecurrentCache& cache) {
  check_shape(contract, shape);
  contract.require(documents.count > 0 && documents.longest > 0, "there are no documents");
  contract.require(static_cast<bool>(cache.slots) == (cache.moves != nullptr), "slots and moves go together");
  if (!cache.slots) return;
  contract.require(cache.slots.dtype == DType::f32 && cache.slots.cols == shape.slot_floats() &&
                       cache.slots.stride % 4 == 0 && reinterpret_cast<uintptr_t>(cache.slots.data) % 16 == 0,
                   "a slot must be aligned FP32, and hold every head's state");
}

void check_filters(const Contract& contract, const DeltaShape& shape, const Filters& filters) {
  contract.vector("the queries' filters", filters.q, DType::f32, shape.key_cols() * shape.taps);
  contract.vector("the keys' filters", filters.k, DType::f32, shape.key_cols() * shape.taps);
  contract.vector("the values' filters", filters.v, DType::f32, shape.value_cols() * shape.taps);
}

void check_decay(const Contract& contract, const DeltaShape& shape, const DecayWeights& decay) {
  contract.vector("log_rates", decay.log_rates, DType::f32, shape.value_heads);
  contract.vector("step_biases", decay.step_biases, DType::f32, shape.value_heads);
}

void check_inputs(const Contract& contract, const CausalConvolution& op) {
  check_runs(contract, op.shape, op.documents, op.cache);
  check_filters(contract, op.shape, op.filters);
  contract.plain("x", op.x, op.x.rows, op.shape.channels());
}

void check_inputs(const Contract& contract, const DeltaRule& op) {
  check_runs(contract, op.shape, op.documents, op.cache);
  check_decay(contract, op.shape, op.decay);
  contract.plain("qkv", op.qkv, op.qkv.rows, op.shape.channels());
  contract.plain("gates", op.gates, op.qkv.rows, 2 * op.shape.value_heads);
}

void check_head_norm(const Contract& contract, const NormWeights& norm, int64_t size) {
  contract.plain("gain", norm.gain, 1, size);
  contract.require(norm.kind == NormKind::rms && !norm.bias, "the norm must be an RMSNorm");
}

void check_parts(const Contract& contract, const GatedHeads& parts) {
  contract.plain("qkv", parts.qkv);
  contract.plain("gates", parts.gates, parts.qkv.rows, parts.gates.cols);
  contract.require(parts.head_size > 0 && parts.gates.cols % parts.head_size == 0 && parts.gates.cols <= parts.qkv.cols,
                   "the gates must be those of whole query heads");
}

}  // namespace

void CausalConvolution::check() const {
  const Contract contract("CausalConvolution");
  check_inputs(contract, *this);
  contract.plain("out", out, x.rows, x.cols);
}

void CausalConvolutionBackward::check() const {
  const Contract contract("CausalConvolutionBackward");
  check_inputs(contract, forward);
  contract.require(!forward.cache.slots, "it takes no cache");
  contract.plain("grad", grad, forward.x.rows, forward.x.cols);
  contract.plain("out", out, forward.x.rows, forward.x.cols);
  if (filter_grads.q) check_filters(contract, forward.shape, filter_grads);
}

void DeltaRule::check() const {
  const Contract contract("DeltaRule");
  check_inputs(contract, *this);
  contract.plain("out", out, qkv.rows, shape.value_cols());
}

void DeltaRuleBackward::check() const {
  const Contract contract("DeltaRuleBackward");
  check_inputs(contract, forward);
  contract.require(!forward.cache.slots, "it takes no cache");
  contract.plain("grad", grad, forward.qkv.rows, forward.shape.value_cols());
  contract.plain("qkv_grad", qkv_grad, forward.qkv.rows, forward.qkv.cols);
  contract.plain("gates_grad", gates_grad, forward.gates.rows, forward.gates.cols);
  if (decay_grads.log_rates) check_decay(contract, forward.shape, decay_grads);
}

void DeltaNetStep::check() const {
  const Contract contract("DeltaNetStep");
  check_runs(contract, shape, {x.rows, 1}, cache);
  contract.require(static_cast<bool>(cache.slots), "it needs a cache");
  check_filters(contract, shape, filters);
  check_decay(contract, shape, decay);
  check_head_norm(contract, norm, shape.value_size);
  contract.plain("x", x, x.rows, shape.channels() + shape.value_cols());
  contract.plain("gates", gates, x.rows, 2 * shape.value_heads);
  contract.plain("out", out, x.rows, shape.value_cols());
}

void Gate::check() const {
  const Contract contract("Gate");
  contract.plain("x", x);
  if (gate || !norm.gain) contract.plain("gate", gate, x.rows, gate.cols == 1 && !norm.gain ? 1 : x.cols);
  contract.optional("addend", addend, x.rows, x.cols);
  contract.layouts(out, x.rows, x.cols);
  if (!norm.gain) return;
  check_head_norm(contract, norm, norm.gain.cols);
  contract.require(x.cols % norm.gain.cols == 0 && !addend, "a norm takes whole heads, and no addend");
}

void GateBackward::check() const {
  forward.check();
  const Contract contract("GateBackward");
  contract.require(!forward.addend, "it takes no addend");
  contract.plain("grad", grad, forward.x.rows, forward.x.cols);
  contract.plain("x_grad", x_grad, forward.x.rows, forward.x.cols);
  if (forward.gate) contract.plain("gate_grad", gate_grad, forward.x.rows, forward.gate.cols);
  if (gain_grad) contract.vector("gain_grad", gain_grad, DType::f32, forward.norm.gain.cols);
}

void SplitGates::check() const {
  const Contract contract("SplitGates");
  check_parts(contract, parts);
  contract.plain("x", x, parts.qkv.rows, parts.qkv.cols + parts.gates.cols);
}

void JoinGates::check() const {
  const Contract contract("JoinGates");
  check_parts(contract, parts);
  contract.layouts(out, parts.qkv.rows, parts.qkv.cols + parts.gates.cols);
}

}  // namespace octavo
