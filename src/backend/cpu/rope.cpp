#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

/// `direction` is 1 to turn, and −1 to turn back.
void turn(const Rotation& rotation, int64_t row, float direction, Row values) {
  const int64_t half = rotation.head_size() / 2;
  const auto* cosines = static_cast<const float*>(rotation.table.at(rotation.positions.as<int32_t>()[row]));
  const float* sines = cosines + half;
  for (int64_t head = 0; head < rotation.heads; ++head) {
    float* low = &values[head * 2 * half];
    float* high = low + half;
    for (int64_t i = 0; i < half; ++i) {
      const float sine = direction * sines[i];
      const float turned_low = low[i] * cosines[i] - high[i] * sine;
      high[i] = high[i] * cosines[i] + low[i] * sine;
      low[i] = turned_low;
    }
  }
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

}  // namespace octavo::cpu
