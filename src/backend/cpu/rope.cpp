#include <cmath>
#include <numeric>

#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

/// `direction` is 1 to turn, and −1 to turn back.
void turn(const Rotation& rotation, int64_t row, float direction, Row values) {
  const int64_t half = rotation.table.cols / 2;
  const auto* cosines = static_cast<const float*>(rotation.table.at(rotation.positions.as<int32_t>()[row]));
  const float* sines = cosines + half;
  for (int64_t head = 0; head < rotation.heads; ++head) {
    float* low = &values[head * rotation.head_size()];
    float* high = low + half;
    for (int64_t i = 0; i < half; ++i) {
      const float sine = direction * sines[i];
      const float turned_low = low[i] * cosines[i] - high[i] * sine;
      high[i] = high[i] * cosines[i] + low[i] * sine;
      low[i] = turned_low;
    }
  }
}

/// Returns the inverse deviation that it applied.
float normalize(Row head, float epsilon) {
  const double squares = std::inner_product(head.begin(), head.end(), head.begin(), 0.0);
  const float inverse = 1.0F / std::sqrt(static_cast<float>(squares / static_cast<double>(head.size())) + epsilon);
  for (float& value : head) value *= inverse;
  return inverse;
}

/// Of each column that turns.
std::vector<float> gains_of(const NormedRope& op) {
  const std::array<std::vector<float>, 2> of_head{load_all(op.weights.gain), load_all(op.key_gain)};
  const int64_t size = op.rotation.head_size();
  std::vector<float> gains(op.rotation.cols());
  for (int64_t col = 0; col < std::ssize(gains); ++col)
    gains[col] = of_head.at(col / size < op.query_heads ? 0 : 1)[col % size] + op.weights.gain_offset;
  return gains;
}

/// Writes one row's gradient of x, and each column's term of its gain's gradient.
void project_row(const NormedRopeBackward& op, const std::vector<float>& gains, int64_t row, Row grad, Row gain_terms) {
  const NormedRope& forward = op.forward;
  const int64_t size = forward.rotation.head_size();
  std::vector<float> x = load_all(forward.x.slice_rows(row, 1));
  load_row(op.grad, row, grad);
  forward.turns_first ? turn(forward.rotation, row, 1, x) : turn(forward.rotation, row, -1, grad);
  for (int64_t first = 0; first < std::ssize(gains); first += size) {
    const float inverse = normalize(Row(x).subspan(first, size), forward.weights.epsilon);
    float along = 0;
    for (int64_t col = first; col < first + size; ++col) {
      gain_terms[col] = grad[col] * x[col];
      grad[col] *= gains[col];
      along += grad[col] * x[col] / static_cast<float>(size);
    }
    for (int64_t col = first; col < first + size; ++col) grad[col] = (grad[col] - x[col] * along) * inverse;
  }
  if (forward.turns_first) turn(forward.rotation, row, -1, grad);
}

}  // namespace

void execute(const Rope& op) {
  for_each_row(op.x.rows, op.rotation.cols(), [&](int64_t row, Row values) {
    load_row(op.x, row, values);
    turn(op.rotation, row, 1, values);
    store_row(values, op.x, row);
  });
}

void execute(const RopeBackward& op) {
  produce(op.out, {op.grad.rows, op.grad.cols, op.live_rows}, [&](int64_t row, Row values, Row /*spare*/) {
    load_row(op.grad, row, values);
    turn(op.rotation, row, -1, values);
  });
}

void execute(const NormedRope& op) {
  const int64_t size = op.rotation.head_size();
  const std::vector<float> gains = gains_of(op);
  for_each_row(op.x.rows, op.rotation.cols(), [&](int64_t row, Row values) {
    load_row(op.x, row, values);
    if (op.turns_first) turn(op.rotation, row, 1, values);
    for (int64_t first = 0; first < std::ssize(values); first += size)
      normalize(values.subspan(first, size), op.weights.epsilon);
    for (size_t col = 0; col < values.size(); ++col) values[col] *= gains[col];
    if (!op.turns_first) turn(op.rotation, row, 1, values);
    store_row(values, op.out, row);
  });
}

void execute(const NormedRopeBackward& op) {
  const std::vector<float> gains = gains_of(op.forward);
  const Extent extent{op.grad.rows, op.grad.cols, op.live_rows};
  produce(op.out, extent, [&](int64_t row, Row grad, Row spare) { project_row(op, gains, row, grad, spare); });
  if (!op.gain_grads[0] && !op.gain_grads[1]) return;
  std::vector<float> sums(extent.cols);
  produce({.column_sums = Tensor::dense(sums.data(), DType::f32, 1, extent.cols)}, extent,
          [&](int64_t row, Row terms, Row spare) { project_row(op, gains, row, spare.first(extent.cols), terms); });
  const int64_t size = op.forward.rotation.head_size();
  for (int64_t col = 0; col < std::ssize(gains); ++col) {
    const Tensor& total = op.gain_grads.at(col / size < op.forward.query_heads ? 0 : 1);
    if (total) total.as<float>()[col % size] += sums[col];
  }
}

void execute(const FillRotation& op) {
  for_each_row(op.table.rows, 0, [&](int64_t row, Row /*spare*/) {
    for (int64_t pair = 0; pair < op.frequencies.cols; ++pair) fill_angle(op, row, pair);
  });
}

}  // namespace octavo::cpu
