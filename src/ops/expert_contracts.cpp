#include "ops/contract.h"

namespace octavo {
namespace {

void check_places(const Contract& contract, const Routing& routing, bool weighted) {
  contract.require(routing.rule.top_k > 0, "a token must have a choice");
  const int64_t choices = routing.tokens() * routing.rule.top_k;
  if (weighted) contract.vector("weights", routing.weights, DType::f32, choices);
  contract.vector("slots", routing.slots, DType::i32, choices);
  contract.vector("choices", routing.choices, DType::i32, routing.choices.cols);
}

void check_routing(const Contract& contract, const Routing& routing) {
  const RouterRule& rule = routing.rule;
  check_places(contract, routing, true);
  contract.require(rule.top_k <= rule.experts * routing.ranks && routing.unit > 0,
                   "a token must choose from one to all of the experts");
  const int64_t slots = Routing::most_slots(rule, routing.tokens(), routing.unit);
  contract.require(slots <= INT32_MAX, "there are too many slots");
  contract.vector("experts", routing.experts, DType::i32, routing.slots.cols);
  contract.vector("choices", routing.choices, DType::i32, slots);
  contract.vector("counts", routing.counts, DType::i32, rule.experts);
  contract.vector("offsets", routing.offsets, DType::i32, rule.experts + 1);
}

void check_logits(const Contract& contract, const Tensor& logits, const Routing& routing) {
  check_routing(contract, routing);
  contract.require(routing.ranks == 1, "the router sees all the experts");
  contract.plain("logits", logits, routing.tokens(), routing.rule.experts);
  contract.require(logits.dtype == DType::f32, "the logits must be FP32");
}

}  // namespace

void RouteTokens::check() const {
  const Contract contract("route_tokens");
  check_logits(contract, logits, out);
  if (bias) contract.vector("bias", bias, DType::f32, out.rule.experts);
  if (row_ids) contract.vector("row_ids", row_ids, DType::i32, logits.rows);
  contract.require(!bias || out.rule.scores == RouterScores::sigmoid, "a bias needs sigmoid scores");
}

void SortByExpert::check() const { check_routing(Contract("sort_by_expert"), routing); }

void Dispatch::check() const {
  const Contract contract("dispatch");
  check_places(contract, routing, weighted);
  contract.plain("x", x, routing.tokens(), x.cols);
  contract.layouts(out, routing.choices.cols, x.cols);
}

void Combine::check() const {
  const Contract contract("combine");
  check_places(contract, routing, weighted);
  contract.plain("x", x, routing.choices.cols, x.cols);
  contract.optional("addend", addend, routing.tokens(), x.cols);
  contract.plain("out", out, routing.tokens(), x.cols);
}

void GroupedGemm::check() const {
  const Contract contract("grouped_gemm");
  check_routing(contract, routing);
  const Tensor& out = whole.out;
  const int64_t experts = routing.rule.experts;
  const int64_t slots = routing.choices.cols;
  const bool sums_slots = pass == GroupedPass::weight_grad;
  contract.plain("out", out);
  contract.optional("addend", whole.addend, out.rows, out.cols);
  contract.require(!whole.bias && !whole.low_rank, "it takes no bias and no low-rank term");
  contract.require(sums_slots ? out.rows % experts == 0 : out.rows == slots && !whole.a_transposed,
                   "out must be a stack, or else have a row for each slot, as a must");
  contract.require(is_fp8(whole.a.values.dtype) == is_fp8(whole.b.values.dtype), "only one operand is FP8");

  const auto operand = [&](std::string_view name, const ScaledTensor& matrix, bool transposed, int64_t height,
                           int64_t depth) {
    if (!is_fp8(matrix.values.dtype))
      return contract.plain(name, matrix.values, transposed ? depth : height, transposed ? height : depth);
    contract.require(!transposed, "FP8 operands must be contiguous along k");
    contract.fp8(name, matrix.values, height, depth);
    if (matrix.blocks != Blocks::experts) return contract.scales_of_operand(matrix);
    contract.require(&matrix == &whole.b && !sums_slots, "only a stack has a scale for each expert");
    contract.vector("the scales", matrix.scales, DType::f32, experts);
  };
  const int64_t depth = sums_slots ? slots : whole.a.values.cols;
  operand("a", whole.a, whole.a_transposed, sums_slots ? out.rows / experts : slots, depth);
  operand("b", whole.b, whole.b_transposed, out.cols * (pass == GroupedPass::forward ? experts : 1),
          depth * (pass == GroupedPass::input_grad ? experts : 1));
}

void ChoiceGrads::check() const {
  const Contract contract("choice_grads");
  check_routing(contract, routing);
  contract.require(is_gated(kind), "the activation must be gated");
  contract.plain("grad", grad, routing.choices.cols, grad.cols);
  x_scale != nullptr ? contract.fp8("x", x, grad.rows, 2 * grad.cols)
                     : contract.plain("x", x, grad.rows, 2 * grad.cols);
  contract.require(x.dtype != DType::e5m2, "x in FP8 must be E4M3");
  contract.vector("out", out, DType::f32, routing.experts.cols);
}

void TileSlots::check() const {
  const Contract contract("tile_slots");
  check_routing(contract, routing);
  contract.require(of_tokens && of_tokens.all != nullptr && out != nullptr, "there are no tiles");
}

void RouteBackward::check() const {
  const Contract contract("route_backward");
  check_logits(contract, logits, routing);
  contract.vector("choice_grads", choice_grads, DType::f32, routing.experts.cols);
  contract.plain("out", out, logits.rows, logits.cols);
  if (loads) contract.vector("loads", loads, DType::f32, logits.cols);
}

void BalanceBias::check() const {
  const Contract contract("balance_bias");
  contract.vector("loads", loads, DType::f32, loads.cols);
  contract.vector("bias", bias, DType::f32, loads.cols);
  contract.require(control != nullptr, "it needs the step's control");
}

void CastExperts::check() const {
  const Contract contract("cast_experts");
  contract.plain("x", x);
  contract.fp8("the FP8 output", out.fp8, x.rows, x.cols);
  if (out.fp8_transposed) contract.fp8("the transposed output", out.fp8_transposed, x.cols, x.rows);
  contract.vector("the scales", out.block_scales, DType::f32, out.block_scales.cols);
  contract.require(out.blocks == Blocks::experts && out.fp8.dtype == DType::e4m3 && x.rows % out.block_scales.cols == 0,
                   "the output must be E4M3, with a scale for each matrix of the stack");
}

}  // namespace octavo
