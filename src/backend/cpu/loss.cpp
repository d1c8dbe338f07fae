#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

float log_sum_of(Row logits, float factor = 1) {
  const float highest = *std::max_element(logits.begin(), logits.end()) * factor;
  double total = 0;
  for (const float logit : logits) total += std::exp(logit * factor - highest);
  return highest + static_cast<float>(std::log(total));
}

}  // namespace

void execute(const SoftCap& op) {
  for_each_row(op.x.rows, op.x.cols, [&](int64_t row, Row values) {
    load_row(op.x, row, values);
    for (float& value : values) value = soft_capped(value, op.cap);
    store_row(values, op.x, row);
  });
}

void execute(const CrossEntropy& op) {
  for_each_row(op.logits.rows, op.logits.cols, [&](int64_t row, Row logits) {
    load_row(op.logits, row, logits);
    const float log_sum = log_sum_of(logits);
    op.log_sums.as<float>()[row] = log_sum;
    op.losses.as<float>()[row] = log_sum - logits[op.targets.as<int32_t>()[row]];
  });
}

void execute(const CrossEntropyBackward& op) {
  produce(op.out, {op.logits.rows, op.logits.cols, op.live_rows}, [&](int64_t row, Row values, Row /*spare*/) {
    const float log_sum = op.log_sums.as<float>()[row];
    const float coefficient = op.coefficients.as<float>()[row];
    load_row(op.logits, row, values);
    const int32_t target = op.targets.as<int32_t>()[row];
    for (int64_t col = 0; col < op.logits.cols; ++col) {
      values[col] = (std::exp(values[col] - log_sum) - (col == target ? 1.0F : 0.0F)) * coefficient *
                    soft_cap_slope(values[col], op.cap);
    }
  });
}

void execute(const CrossEntropyWithGrad& op) {
  for_each_row(op.logits.rows, op.logits.cols, [&](int64_t row, Row values) {
    load_row(op.logits, row, values);
    const float log_sum = log_sum_of(values);
    float& target = values[op.targets.as<int32_t>()[row]];
    op.losses.as<float>()[row] = log_sum - target;
    op.factors.as<float>()[row] = op.coefficients.as<float>()[row];
    for (float& value : values) value = std::exp(value - log_sum);
    target -= 1;
    store_row(values, op.logits, row);
  });
}

void execute(const MergeLosses& op) {
  for (int64_t index = 0; index < op.shares.cols; ++index) merge_loss(op, index);
}

void execute(const Divergence& op) {
  const DivergenceSettings& settings = op.settings;
  const int64_t cols = op.student.cols;
  for_each_row(op.student.rows, 2 * cols, [&](int64_t row, Row both) {
    const Row student = both.first(cols);
    const Row teacher = both.last(cols);
    load_row(op.student, row, student);
    load_row(op.teacher, row, teacher);
    const float factor = 1 / settings.temperature;
    DivergenceRow& kept =
        op.rows[row] = {log_sum_of(student, factor), log_sum_of(teacher, factor), log_sum_of(student), 0};
    double loss = 0;
    double slope = 0;
    for (int64_t col = 0; col < cols; ++col) {
      const DivergenceSettings::Terms terms = kept.terms(settings, student[col], teacher[col]);
      loss += terms.loss;
      if (settings.beta > 0) slope += std::exp(student[col] * factor - kept.student_log_sum) * terms.slope;
    }
    kept.mean_slope = static_cast<float>(slope);
    const float entropy = kept.plain_log_sum - student[op.targets.as<int32_t>()[row]];
    op.losses.as<float>()[row] = std::lerp(static_cast<float>(loss), entropy, settings.entropy_share);
  });
}

void execute(const DivergenceBackward& op) {
  const Divergence& in = op.forward;
  produce(op.out, {in.student.rows, in.student.cols, op.live_rows}, [&](int64_t row, Row values, Row teacher) {
    load_row(in.student, row, values);
    load_row(in.teacher, row, teacher.first(values.size()));
    for (int64_t col = 0; col < in.student.cols; ++col) {
      values[col] = op.coefficients.as<float>()[row] * soft_cap_slope(values[col], op.cap) *
                    in.rows[row].gradient(in.settings, values[col], teacher[col], col == in.targets.as<int32_t>()[row]);
    }
  });
}

void execute(const Dot& op) {
  constexpr int64_t kPiece = 1 << 14;
  std::vector<double> sums(ceil_div(op.a.cols, kPiece));
  parallel_for(std::ssize(sums), [&](int64_t piece) {
    const int64_t size = std::min(kPiece, op.a.cols - piece * kPiece);
    const std::vector<float> a = load_all(op.a.slice_cols(piece * kPiece, size));
    const std::vector<float> b = load_all(op.b.slice_cols(piece * kPiece, size));
    sums[piece] = std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  });
  *op.total += static_cast<float>(std::accumulate(sums.begin(), sums.end(), 0.0));
}

}  // namespace octavo::cpu
