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
  const std::vector<float> gain = load_gain(op.weights);
  for_each_row(op.x.rows, op.x.cols, [&](int64_t row, Row values) {
    load_row(op.x, row, values);
    if (op.turns_first) turn(op.rotation, row, 1, values);
    for (int64_t first = 0; first < op.x.cols; first += size)
      normalize(values.subspan(first, size), op.weights.epsilon);
    for (int64_t col = 0; col < op.x.cols; ++col) values[col] *= gain[col % size];
    if (!op.turns_first) turn(op.rotation, row, 1, values);
    store_row(values, op.out, row);
  });
}

void execute(const NormedRopeBackward& op) {
  const NormedRope& forward = op.forward;
  const int64_t size = forward.rotation.head_size();
  const std::vector<float> gain = load_gain(forward.weights);
  std::vector<float> unwanted(size);
  const Tensor sums = op.gain_grad ? op.gain_grad : Tensor::dense(unwanted.data(), DType::f32, 1, size);
  // Each row yields its term of the gain's gradient, and rewrites its own gradient on the way.
  produce({.column_sums = sums}, {op.grad.rows, size}, [&](int64_t row, Row gain_term, Row /*spare*/) {
    std::vector<float> x = load_all(forward.x.slice_rows(row, 1));
    std::vector<float> grad = load_all(op.grad.slice_rows(row, 1));
    forward.turns_first ? turn(forward.rotation, row, 1, x) : turn(forward.rotation, row, -1, grad);
    std::fill(gain_term.begin(), gain_term.end(), 0.0F);
    for (int64_t first = 0; first < op.grad.cols; first += size) {
      const float inverse = normalize(Row(x).subspan(first, size), forward.weights.epsilon);
      float along = 0;
      for (int64_t i = 0; i < size; ++i) {
        gain_term[i] += grad[first + i] * x[first + i];
        grad[first + i] *= gain[i];
        along += grad[first + i] * x[first + i] / static_cast<float>(size);
      }
      for (int64_t col = first; col < first + size; ++col) grad[col] = (grad[col] - x[col] * along) * inverse;
    }
    if (forward.turns_first) turn(forward.rotation, row, -1, grad);
    store_row(grad, op.grad, row);
  });
}

void execute(const FillRotation& op) {
  for_each_row(op.table.rows, 0, [&](int64_t row, Row /*spare*/) {
    for (int64_t pair = 0; pair < op.frequencies.cols; ++pair) fill_angle(op, row, pair);
  });
}

}  // namespace octavo::cpu
