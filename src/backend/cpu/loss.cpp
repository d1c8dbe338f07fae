#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {

void execute(const CrossEntropy& op) {
  for_each_row(op.logits.rows, op.logits.cols, [&](int64_t row, Row logits) {
    load_row(op.logits, row, logits);
    const float highest = *std::max_element(logits.begin(), logits.end());
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - highest);
    const float log_sum = highest + static_cast<float>(std::log(total));
    op.log_sums.as<float>()[row] = log_sum;
    op.losses.as<float>()[row] = log_sum - logits[op.targets.as<int32_t>()[row]];
  });
}

void execute(const CrossEntropyBackward& op) {
  produce(op.out, {op.logits.rows, op.logits.cols, op.live_rows}, [&](int64_t row, Row values, Row /*spare*/) {
    const float log_sum = op.log_sums.as<float>()[row];
    const float coefficient = op.coefficients.as<float>()[row];
    load_row(op.logits, row, values);
    for (float& value : values) value = std::exp(value - log_sum);
    values[op.targets.as<int32_t>()[row]] -= 1.0F;
    for (float& value : values) value *= coefficient;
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
