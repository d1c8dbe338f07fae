#include <cmath>

#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

template <class Term>
float mean_of(int64_t count, Term term) {
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += term(i);
  return static_cast<float>(total / static_cast<double>(count));
}

void load_normalized(const Tensor& x, const Tensor& statistics, int64_t row, Row out) {
  const float mean = statistics.as<float>()[2 * row];
  const float inverse_deviation = statistics.as<float>()[2 * row + 1];
  load_row(x, row, out);
  for (float& value : out) value = (value - mean) * inverse_deviation;
}

void produce_output(const Norm& op) {
  const std::vector<float> gain = load_gain(op.weights);
  const std::vector<float> bias = load_all(op.weights.bias, op.x.cols);
  produce(op.out, {op.x.rows, op.x.cols, op.live_rows}, [&](int64_t row, Row values, Row addend) {
    load_normalized(op.x, op.statistics, row, values);
    for (size_t col = 0; col < values.size(); ++col) values[col] = values[col] * gain[col] + bias[col];
    if (!op.addend) return;
    load_row(op.addend, row, addend.first(values.size()));
    for (size_t col = 0; col < values.size(); ++col) values[col] += addend[col];
  });
}

}  // namespace

void execute(const Norm& op) {
  const int64_t cols = op.x.cols;
  for_each_row(op.x.rows, cols, [&](int64_t row, Row x) {
    load_row(op.x, row, x);
    const float mean = op.weights.kind == NormKind::layer ? mean_of(cols, [&](int64_t i) { return x[i]; }) : 0.0F;
    const float variance = mean_of(cols, [&](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
    op.statistics.as<float>()[2 * row] = mean;
    op.statistics.as<float>()[2 * row + 1] = 1.0F / std::sqrt(variance + op.weights.epsilon);
  });
  produce_output(op);
}

void execute(const NormBackward& op) {
  const int64_t cols = op.x.cols;
  const Extent extent{op.x.rows, cols, op.live_rows};
  produce_output({op.weights, op.x, op.statistics, op.forward_out, op.live_rows});
  execute(Cast{op.grad, {.column_sums = op.bias_grad}, op.live_rows});
  produce({.column_sums = op.gain_grad}, extent, [&](int64_t row, Row values, Row spare) {
    load_normalized(op.x, op.statistics, row, values);
    load_row(op.grad, row, spare.first(cols));
    for (int64_t col = 0; col < cols; ++col) values[col] *= spare[col];
  });

  const std::vector<float> gain = load_gain(op.weights);
  produce(op.out, extent, [&](int64_t row, Row values, Row spare) {
    const Row normalized = spare.first(cols);
    const Row grad = spare.subspan(cols);
    load_normalized(op.x, op.statistics, row, normalized);
    load_row(op.grad, row, grad);
    for (int64_t col = 0; col < cols; ++col) grad[col] *= gain[col];
    const float shift = op.weights.kind == NormKind::layer ? mean_of(cols, [&](int64_t i) { return grad[i]; }) : 0.0F;
    const float along = mean_of(cols, [&](int64_t i) { return grad[i] * normalized[i]; });
    const float inverse_deviation = op.statistics.as<float>()[2 * row + 1];
    for (int64_t col = 0; col < cols; ++col) {
      values[col] = (grad[col] - shift - normalized[col] * along) * inverse_deviation;
    }
    if (!op.residual_grad) return;
    load_row(op.residual_grad, row, grad);
    for (int64_t col = 0; col < cols; ++col) values[col] += grad[col];
  });
}

}  // namespace octavo::cpu
