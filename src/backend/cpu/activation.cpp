#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

void load_input(const Tensor& x, const Scale* scale, int64_t row, Row values) {
  load_row(x, row, values);
  if (scale == nullptr) return;
  for (float& value : values) value *= scale->inverse;
}

void write_output(const Activation& op, const Scale* x_scale) {
  const int64_t cols = op.x.cols / inputs_of(op.kind);
  produce(op.out, {op.x.rows, cols, op.live_rows}, [&](int64_t row, Row values, Row x) {
    load_input(op.x, x_scale, row, x.first(op.x.cols));
    for (int64_t col = 0; col < cols; ++col) {
      values[col] = activate(op.kind, x[col]).value * (is_gated(op.kind) ? x[cols + col] : 1);
    }
  });
}

}  // namespace

void execute(const Activation& op) {
  write_output(op, nullptr);
  execute(Cast{op.x, op.cast_x, op.live_rows});
}

void execute(const ActivationBackward& op) {
  write_output({op.kind, op.x, op.forward_out, op.live_rows}, op.x_scale);
  const int64_t cols = op.grad.cols;
  produce(op.out, {op.x.rows, op.x.cols, op.live_rows}, [&](int64_t row, Row values, Row grad) {
    load_input(op.x, op.x_scale, row, values);
    load_row(op.grad, row, grad.first(cols));
    for (int64_t col = 0; col < cols; ++col) {
      if (op.kind == ActivationKind::gelu) {
        values[col] = grad[col] * gelu(values[col]).slope;
        continue;
      }
      const ValueAndSlope gate = activate(op.kind, values[col]);
      values[col] = grad[col] * values[cols + col] * gate.slope;
      values[cols + col] = grad[col] * gate.value;
    }
  });
}

}  // namespace octavo::cpu
