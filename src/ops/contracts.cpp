// The checks that every op passes before a back end sees it.

#include "ops/contract.h"

namespace octavo {

void Cast::check() const {
  const Contract contract("cast");
  contract.plain("x", x);
  contract.layouts(out, x.rows, x.cols);
}

void Transpose::check() const {
  const Contract contract("transpose");
  contract.require(size_of(x.dtype) == size_of(out.dtype), "x and out differ in type");
  if (!is_fp8(x.dtype)) return contract.plain("out", out, x.cols, x.rows);
  contract.fp8("x", x, x.rows, x.cols);
  contract.fp8("out", out, x.cols, x.rows);
}

void ScaleRows::check() const {
  const Contract contract("scale_rows");
  contract.plain("x", x);
  contract.vector("factors", factors, DType::f32, x.rows);
}

void Gather::check() const {
  const Contract contract("gather");
  contract.plain("table", table);
  contract.vector("ids", ids, DType::i32, ids.cols);
  contract.optional("second_table", second_table, second_table.rows, table.cols);
  if (second_table) contract.vector("second_ids", second_ids, DType::i32, ids.cols);
  contract.layouts(out, ids.cols, table.cols);
}

void ScatterAdd::check() const {
  const Contract contract("scatter_add");
  contract.plain("x", x);
  contract.plain("table", table, table.rows, x.cols);
  contract.vector("ids", ids, DType::i32, x.rows);
  if (order) contract.vector("order", order, DType::i32, x.rows);
}

void Fill::check() const { Contract("fill").plain("out", out); }

void CountCodes::check() const {
  const Contract contract("count_codes");
  contract.fp8("x", x, x.rows, x.cols);
  contract.require(counts != nullptr, "it has no counts");
}

void RowErrors::check() const {
  const Contract contract("row_errors");
  contract.plain("x", x);
  contract.plain("reference", reference, x.rows, x.cols);
  contract.vector("errors", errors, DType::f32, x.rows);
}

void Widen::check() const {
  const Contract contract("widen");
  contract.plain("out", out);
  contract.fp8("x", x.values, out.rows, out.cols);
  contract.require(x.values.dtype == DType::e4m3, "x must be E4M3");
  contract.scales_of_operand(x);
}

void Gemm::check() const {
  const Contract contract("gemm");
  const int64_t k = depth();
  contract.plain("out", out);
  contract.optional("addend", addend, out.rows, out.cols);
  contract.optional("bias", bias, 1, out.cols);
  contract.require(!addend || addend.dtype == out.dtype, "the addend must have the type of out");
  contract.require(!bias || bias.dtype == out.dtype, "the bias must have the type of out");
  if (low_rank) with_low_rank_apart().back().check();
  if (is_fp8(a.values.dtype)) {
    contract.require(!a_transposed && !b_transposed, "FP8 operands must be contiguous along k");
    contract.require(a.values.dtype == DType::e4m3 || b.values.dtype == DType::e4m3, "one operand must be E4M3");
    contract.fp8("a", a.values, out.rows, k);
    contract.fp8("b", b.values, out.cols, k);
    const bool whole_rows = b.blocks == Blocks::none || b.blocks == Blocks::rows;
    contract.require(whole_rows ? a.blocks == b.blocks : a.blocks == Blocks::strips && !fast_accumulation,
                     "the operands must be scaled alike, and blocks need strips in a and no fast accumulation");
    contract.scales_of_operand(a);
    contract.scales_of_operand(b);
    contract.has_padding("out", out);
    if (addend) contract.has_padding("addend", addend);
    if (bias) contract.has_padding("bias", bias);
    return;
  }
  contract.plain("a", a.values, a_transposed ? k : out.rows, a_transposed ? out.rows : k);
  contract.plain("b", b.values, b_transposed ? k : out.cols, b_transposed ? out.cols : k);
  const bool widens_b = a.values.dtype == DType::f32 && fast_accumulation && settled_b;
  contract.require(a.values.dtype == b.values.dtype || widens_b, "the operands differ in type");
  contract.require(size_of(out.dtype) >= size_of(a.values.dtype), "out is narrower than the operands");
}

void DownProjections::check() const {
  const Contract contract("down_projections");
  for (const auto& [wide, weights, out] : products) {
    contract.wide_and_narrow(wide, out);
    contract.plain("weights", weights, out.cols, wide.values.cols);
    contract.require(weights.dtype == out.dtype, "the weights must have the type of out");
  }
}

void OuterProducts::check() const {
  const Contract contract("outer_products");
  for (const auto& [wide, narrow, sum, transposed] : products) {
    contract.wide_and_narrow(wide, narrow);
    const int64_t cols = wide.values.cols;
    contract.plain("sum", sum, transposed ? cols : narrow.cols, transposed ? narrow.cols : cols);
  }
}

void Norm::check() const {
  const Contract contract("norm");
  contract.optional("addend", addend, x.rows, x.cols);
  contract.norm(weights, x, statistics);
  contract.layouts(out, x.rows, x.cols);
}

void NormBackward::check() const {
  const Contract contract("norm_backward");
  contract.norm(weights, x, statistics);
  contract.plain("grad", grad, x.rows, x.cols);
  contract.optional("residual_grad", residual_grad, x.rows, x.cols);
  if (gain_grad) contract.vector("gain_grad", gain_grad, DType::f32, x.cols);
  if (bias_grad) contract.vector("bias_grad", bias_grad, DType::f32, x.cols);
  contract.layouts(out, x.rows, x.cols);
  contract.layouts(forward_out, x.rows, x.cols);
}

void Activation::check() const {
  const Contract contract("activation");
  contract.plain("x", x, x.rows, round_up(x.cols, inputs_of(kind)));
  contract.layouts(out, x.rows, x.cols / inputs_of(kind));
  contract.layouts(cast_x, x.rows, x.cols);
}

void ActivationBackward::check() const {
  const Contract contract("activation_backward");
  contract.plain("grad", grad);
  if (x_scale == nullptr) {
    contract.plain("x", x, grad.rows, grad.cols * inputs_of(kind));
  } else {
    contract.require(is_gated(kind) && x.dtype == DType::e4m3, "only a gated activation takes x in FP8, as E4M3");
    contract.fp8("x", x, grad.rows, grad.cols * inputs_of(kind));
  }
  contract.layouts(out, x.rows, x.cols);
  contract.layouts(forward_out, grad.rows, grad.cols);
}

void Rope::check() const { Contract("rope").rotation(rotation, x); }

void RopeBackward::check() const {
  const Contract contract("rope_backward");
  contract.rotation(rotation, grad);
  contract.layouts(out, grad.rows, grad.cols);
  contract.require(out.plain.data != grad.data, "it cannot run in place");
}

void NormedRope::check() const {
  const Contract contract("normed_rope");
  contract.rotation(rotation, x);
  contract.require(rotation.head_size() <= kLargestHeadSize && rotation.unturned == 0,
                   "heads must be of up to 256, and turn whole");
  contract.require(query_heads > 0 && query_heads < rotation.heads, "it needs both queries and keys");
  for (const Tensor& gain : {weights.gain, key_gain}) contract.plain("a gain", gain, 1, rotation.head_size());
  contract.plain("out", out, x.rows, x.cols);
}

void NormedRopeBackward::check() const {
  forward.check();
  const Contract contract("normed_rope_backward");
  contract.plain("grad", grad, forward.x.rows, forward.x.cols);
  for (const Tensor& sums : gain_grads) {
    if (sums) contract.vector("a gain's gradient", sums, DType::f32, forward.key_gain.cols);
  }
  contract.layouts(out, grad.rows, grad.cols);
  contract.require(out.plain.data != grad.data, "it cannot run in place");
}

void FillRotation::check() const {
  const Contract contract("fill_rotation");
  contract.plain("frequencies", frequencies, 2, frequencies.cols);
  contract.plain("table", table, table.rows, 2 * frequencies.cols);
  contract.require(frequencies.dtype == DType::f32 && table.dtype == DType::f32, "the angles must be FP32");
  for (const Tensor& ids : {positions, lengths, table_rows}) contract.vector("a vector", ids, DType::i32, table.rows);
}

void SoftCap::check() const { Contract("soft_cap").plain("x", x); }

void CausalAttention::check() const {
  const Contract contract("attention");
  contract.require(heads.keys > 0 && heads.queries % heads.keys == 0, "the key heads must divide the query heads");
  contract.require(heads.size <= kLargestHeadSize, "the head size is above 256");
  contract.plain("q", q, q.rows, heads.query_cols());
  contract.plain("k", k, q.rows, heads.key_cols());
  contract.plain("v", v, q.rows, heads.key_cols());
  contract.plain("out", out, q.rows, q.cols);
  contract.vector("log_sums", log_sums, DType::f32, q.rows * heads.queries);
  contract.require(documents.starts != nullptr || documents.count * documents.longest == q.rows,
                   "documents of equal length must fill q");
  if (!cast.out.wanted()) return;
  contract.require(cast.x.data == out.data && cast.x.size() == out.size(), "its cast must be of out");
  cast.check();
}

void CausalAttentionBackward::check() const {
  forward.check();
  const Contract contract("attention_backward");
  contract.plain("grad", grad, forward.q.rows, forward.q.cols);
  contract.plain("q_grad", q_grad, forward.q.rows, forward.q.cols);
  contract.plain("k_grad", k_grad, forward.k.rows, forward.k.cols);
  contract.plain("v_grad", v_grad, forward.v.rows, forward.v.cols);
  if (peaks) contract.vector("peaks", peaks, DType::f32, forward.heads.queries);
}

void CrossEntropy::check() const {
  const Contract contract("cross_entropy");
  contract.plain("logits", logits);
  contract.vector("targets", targets, DType::i32, logits.rows);
  contract.vector("losses", losses, DType::f32, logits.rows);
  contract.vector("log_sums", log_sums, DType::f32, logits.rows);
}

void CrossEntropyBackward::check() const {
  CrossEntropy{logits, targets, coefficients, log_sums}.check();
  Contract("cross_entropy_backward").layouts(out, logits.rows, logits.cols);
}

void CrossEntropyWithGrad::check() const {
  CrossEntropy{logits, targets, losses, factors}.check();
  Contract("cross_entropy_with_grad").vector("coefficients", coefficients, DType::f32, logits.rows);
}

void MergeLosses::check() const {
  const Contract contract("merge_losses");
  contract.plain("shares", shares);
  contract.require(shares.dtype == DType::f32 && shares.rows % 2 == 0, "each rank needs two rows of FP32");
  for (const Tensor* ids : {&owners, &targets, &own_targets}) contract.vector("ids", *ids, DType::i32, shares.cols);
  for (const Tensor* out : {&losses, &log_sums}) contract.vector("an output", *out, DType::f32, shares.cols);
}

void Divergence::check() const {
  const Contract contract("divergence");
  contract.plain("student", student);
  contract.plain("teacher", teacher, student.rows, student.cols);
  contract.vector("targets", targets, DType::i32, student.rows);
  contract.vector("losses", losses, DType::f32, student.rows);
  contract.require(rows != nullptr, "rows is absent");
}

void DivergenceBackward::check() const {
  forward.check();
  const Contract contract("divergence_backward");
  contract.vector("coefficients", coefficients, DType::f32, forward.student.rows);
  contract.layouts(out, forward.student.rows, forward.student.cols);
}

void Dropout::check() const {
  const Contract contract("dropout");
  contract.plain("x", x);
  contract.optional("addend", addend, x.rows, x.cols);
  contract.require(!mask || (mask.key != nullptr && mask.share < 1), "the mask needs a key, and a share below 1");
  contract.layouts(out, x.rows, x.cols);
}

void Dot::check() const {
  const Contract contract("dot");
  contract.plain("a", a, 1, a.cols);
  contract.vector("b", b, a.dtype, a.cols);
  contract.require(total != nullptr, "total is absent");
}

void FitScale::check() const { Contract("fit_scale").require(scale != nullptr, "the scale is absent"); }

void UpdateScales::check() const {
  Contract("update_scales")
      .require(scales != nullptr && history && history.dtype == DType::f32, "it needs scales and an FP32 history");
}

void UpdateManyScales::check() const {
  for (const UpdateScales& table : tables) table.check();
}

void CopyScales::check() const { Contract("copy_scales").require(to != nullptr, "it needs room for the scales"); }

void DecideStep::check() const {
  Contract("decide_step").require(control != nullptr && updates != nullptr, "the step's state is absent");
}

void AdamW::check() const {
  const Contract contract("adamw");
  contract.require(control != nullptr, "the step's state is absent");
  contract.plain("weights", weights, 1, padded(weights.cols));
  contract.vector("grads", grads, weights.dtype, weights.cols);
  for (const Tensor& buffer : {first_moments, second_moments}) {
    contract.vector("each moment", buffer, moment_scales ? DType::e4m3 : weights.dtype, weights.cols);
  }
  for (const Tensor& buffer : {weights, grads, first_moments, second_moments})
    contract.has_padding("each buffer", buffer);
  if (!moment_scales) return;
  contract.require(weights.dtype == DType::bf16 && weights.cols % kBlockSize == 0,
                   "FP8 moments need whole blocks of BF16");
  contract.vector("moment_scales", moment_scales, DType::f32, 2 * weights.cols / kBlockSize);
}

}  // namespace octavo
