// Each op's FLOPs, or the bytes that it must read and write once.

#include <array>

#include "ops/backend.h"
#include "ops/gram_iteration.h"

namespace octavo {
namespace {

double bytes_of(const Tensor& tensor) { return tensor ? static_cast<double>(tensor.rows * tensor.row_bytes()) : 0; }

double bytes_of(const Layouts& out) { return bytes_of(out.plain) + bytes_of(out.fp8) + bytes_of(out.fp8_transposed); }

template <class... Moved>
Cost moving(std::string_view kind, const Moved&... moved) {
  return {kind, Limit::memory, (bytes_of(moved) + ... + 0.0)};
}

template <class Batch>
Cost reading_wide_matrices(std::string_view kind, const Batch& op) {
  Cost all{kind};
  for (const auto& product : op.products) all.amount += bytes_of(product.wide.values);
  return all;
}

Limit limit_of(DType operands) {
  if (is_fp8(operands)) return Limit::fp8_products;
  return operands == DType::bf16 ? Limit::bf16_products : Limit::fp32_products;
}

Cost multiplying(std::string_view kind, const Gemm& op) {
  constexpr int64_t kFewRows = 128;  // on an H100, the products then take half as long as reading the weights
  if (op.settled_b && op.out.rows <= kFewRows) return moving("GEMM of few rows", op.a.values, op.b.values, op.out);
  return {kind, limit_of(op.a.values.dtype), 2 * static_cast<double>(op.out.size()) * static_cast<double>(op.depth())};
}

Cost attending(std::string_view kind, const CausalAttention& op, double products) {
  const double keys =
      2 * mean_keys(static_cast<double>(op.q.rows) / static_cast<double>(op.documents.count), op.window);
  return {kind, limit_of(op.q.dtype), products * static_cast<double>(op.q.size()) * keys};
}

Cost cost(const Gemm& op) {
  if (is_fp8(op.a.values.dtype)) return multiplying(op.fast_accumulation ? "FP8 GEMM" : "FP8 GEMM, full sums", op);
  return multiplying(op.a.values.dtype == DType::bf16 ? "BF16 GEMM" : "FP32 GEMM", op);
}

Cost cost(const GemmThen<Activation>& op) {
  constexpr std::array kKinds{"GEMM with SwiGLU", "GEMM with GELU", "GEMM with GeGLU"};
  return multiplying(kKinds.at(static_cast<size_t>(op.next.kind)), op.gemm);
}
Cost cost(const GemmThen<ActivationBackward>& op) {
  return multiplying(op.next.kind == ActivationKind::geglu ? "GEMM with GeGLU backward" : "GEMM with SwiGLU backward",
                     op.gemm);
}
Cost cost(const GemmThen<NormBackward>& op) { return multiplying("GEMM and norm backward", op.gemm); }
Cost cost(const GemmThen<Rope>& op) { return multiplying("GEMM with RoPE", op.gemm); }
Cost cost(const GemmThen<NormedRope>& op) { return multiplying("GEMM with QK norms", op.gemm); }
Cost cost(const GemmThen<CrossEntropy>& op) { return multiplying("GEMM with loss", op.gemm); }
Cost cost(const GemmThen<CrossEntropyWithGrad>& op) { return multiplying("GEMM with loss", op.gemm); }
Cost cost(const GemmThen<CacheWrite>& op) { return multiplying("GEMM with cache write", op.gemm); }
Cost cost(const CausalAttention& op) { return attending("attention", op, 2); }
Cost cost(const CausalAttentionBackward& op) { return attending("attention backward", op.forward, 5); }

Cost cost(const GemmThen<CausalAttentionBackward>& op) {
  Cost both = attending("GEMM, attention backward", op.next.forward, 5);
  both.amount += cost(op.gemm).amount / 2;  // FP8 has twice the rate
  return both;
}

Cost cost(const Cast& op) { return moving("cast", op.x, op.out); }
Cost cost(const Transpose& op) { return moving("transpose", op.x, op.out); }
Cost cost(const ScaleRows& op) { return moving("loss backward", op.x, op.x); }
Cost cost(const DownProjections& op) { return reading_wide_matrices("adapters", op); }
Cost cost(const OuterProducts& op) { return reading_wide_matrices("adapters' gradients", op); }
Cost cost(const Gather& op) {
  return moving("embedding", op.out, op.table.slice_rows(0, std::min(op.table.rows, op.ids.cols)));
}
Cost cost(const ScatterAdd& op) { return moving("embedding", op.x, op.x, op.x); }
Cost cost(const Fill& op) { return moving("other", op.out); }
Cost cost(const Norm& op) { return moving("norm", op.x, op.addend, op.out); }
Cost cost(const NormBackward& op) {
  return moving("norm backward", op.x, op.grad, op.residual_grad, op.out, op.forward_out);
}
Cost cost(const Activation& op) { return moving("activation", op.x, op.out, op.cast_x); }
Cost cost(const ActivationBackward& op) { return moving("activation backward", op.x, op.grad, op.out, op.forward_out); }
Cost cost(const Rope& op) {
  const Tensor turned = op.x.slice_cols(0, op.rotation.cols());
  return moving("RoPE", turned, turned);
}
Cost cost(const RopeBackward& op) { return moving("RoPE backward", op.grad, op.out); }
Cost cost(const NormedRope& op) {
  const Tensor turned = op.x.slice_cols(0, op.rotation.cols());
  return moving("RoPE", turned, turned);
}
Cost cost(const NormedRopeBackward& op) {
  return moving("RoPE backward", op.forward.x.slice_cols(0, op.forward.rotation.cols()), op.grad, op.out);
}
Cost cost(const FillRotation& op) { return moving("RoPE", op.table); }
Cost cost(const SoftCap& op) { return moving("loss", op.x, op.x); }
Cost cost(const CrossEntropy& op) { return moving("loss", op.logits); }
Cost cost(const CrossEntropyWithGrad& op) { return moving("loss", op.logits, op.logits); }
Cost cost(const MergeLosses& op) { return moving("loss", op.shares); }
Cost cost(const CrossEntropyBackward& op) { return moving("loss backward", op.logits, op.out); }
Cost cost(const Divergence& op) { return moving("loss", op.student, op.teacher); }
Cost cost(const DivergenceBackward& op) {
  return moving("loss backward", op.forward.student, op.forward.teacher, op.out);
}
Cost cost(const Dropout& op) { return moving("dropout", op.x, op.addend, op.out); }
Cost cost(const Dot& op) { return moving("sums", op.a, op.b.data == op.a.data ? Tensor{} : op.b); }
Cost cost(const AdamW& op) {
  Cost read = moving("AdamW", op.weights, op.grads, op.first_moments, op.second_moments);
  read.amount *= 2;
  return read;
}
Cost cost(const MuonMomentum& op) { return moving("Muon's update", op.grads, op.grads, op.momentum, op.momentum); }
Cost cost(const MuonUpdate& op) { return moving("Muon's update", op.weights, op.weights, op.direction, op.direction); }
Cost cost(const Orthogonalize& op) {
  Cost all{"Muon's iterations", Limit::bf16_products};
  for (const GramBatch& batch : GramBatch::of(op)) all.amount += batch.flops();
  return all;
}
Cost cost(const ClipScores& /*op*/) { return moving("other"); }
Cost cost(const CausalConvolution& op) { return moving("convolution", op.x, op.out); }
Cost cost(const CausalConvolutionBackward& op) { return moving("convolution backward", op.forward.x, op.grad, op.out); }
// In chunks its products take less time than its operands take to move.
Cost cost(const DeltaRule& op) { return moving("delta rule", op.qkv, op.gates, op.out); }
Cost cost(const DeltaRuleBackward& op) {
  return moving("delta rule backward", op.forward.qkv, op.forward.gates, op.grad, op.qkv_grad, op.gates_grad);
}
Cost cost(const DeltaNetStep& op) {
  const Tensor states = Tensor::dense(op.cache.slots.data, DType::f32, op.x.rows, op.cache.slots.cols);
  return moving("delta-net in decoding", op.x, states, states, op.out);
}
Cost cost(const Gate& op) { return moving("gates", op.x, op.gate, op.addend, op.out); }
Cost cost(const GateBackward& op) {
  return moving("gates backward", op.forward.x, op.forward.gate, op.grad, op.x_grad, op.gate_grad, op.forward.out);
}
Cost cost(const SplitGates& op) { return moving("gates", op.x, op.x); }
Cost cost(const JoinGates& op) { return moving("gates backward", op.parts.qkv, op.parts.gates, op.out); }
Cost cost(const CacheWrite& op) { return moving("RoPE and cache write", op.q, op.q, op.k, op.v); }
Cost cost(const PagedAttention& op) {
  if (op.rows.tile_count > 0) {
    return {"attention of prompts", limit_of(op.q.dtype), 4.0 * static_cast<double>(op.rows.keys_of_tiles * op.q.cols)};
  }
  const int64_t bytes = op.rows.keys_of_singles * op.cache.pages.row_bytes() / kPageSize;
  return {"attention in decoding", Limit::memory, static_cast<double>(bytes)};
}
Cost cost(const AddAdapters& op) { return moving("adapters", op.x, op.y, op.activated ? op.activated : op.y); }
Cost cost(const GroupedGemm& op) {
  // As if one expert had all of this rank's even share of the choices.
  const GroupedGemm::Part all = op.part(0, 0, op.routing.experts.cols / op.routing.ranks);
  return {"grouped GEMM", limit_of(op.whole.a.values.dtype),
          2 * static_cast<double>(all.rows * all.depth) * static_cast<double>(op.whole.out.cols)};
}
template <class Next>
Cost cost(const GroupedGemmThen<Next>& op) {
  return cost(op.product());
}
Cost cost(const RouteTokens& op) { return moving("routing", op.logits); }
Cost cost(const SortByExpert& op) {
  return moving("routing", op.routing.experts, op.routing.slots, op.routing.choices);
}
Cost cost(const ChoiceGrads& op) { return moving("routing", op.x, op.grad); }
Cost cost(const RouteBackward& op) { return moving("routing", op.logits, op.out); }
Cost cost(const TileSlots& op) { return moving("adapters", op.routing.experts, op.routing.slots); }
Cost cost(const BalanceBias& /*op*/) { return moving("other"); }
Cost cost(const Dispatch& op) { return moving("dispatch and combine", op.x, op.out); }
Cost cost(const Combine& op) { return moving("dispatch and combine", op.x, op.addend, op.out); }
Cost cost(const CastExperts& op) { return moving("cast", op.x, op.out); }
Cost cost(const Sample& op) { return moving("sampling", op.logits); }
Cost cost(const CountCodes& op) { return moving("health", op.x); }
Cost cost(const RowErrors& op) { return moving("health", op.x, op.reference); }
Cost cost(const Widen& op) { return moving("health", op.x.values, op.out); }
Cost cost(const CopyPages& /*op*/) { return moving("other"); }
Cost cost(const PlaceTokens& /*op*/) { return moving("other"); }
Cost cost(const LocalIds& /*op*/) { return moving("other"); }
Cost cost(const FitScale& /*op*/) { return moving("other"); }
Cost cost(const UpdateScales& /*op*/) { return moving("other"); }
Cost cost(const UpdateManyScales& /*op*/) { return moving("other"); }
Cost cost(const CopyScales& /*op*/) { return moving("other"); }
Cost cost(const DecideStep& /*op*/) { return moving("other"); }

}  // namespace

Cost cost_of(const Op& op) {
  return std::visit([](const auto& alternative) { return cost(alternative); }, op);
}

Cost cost_of(const FusedOp& op) {
  return std::visit([](const auto& alternative) { return cost(alternative); }, op);
}

}  // namespace octavo
