#include <cmath>

#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

/// A gate of one column is spread over the row.
void load_gates(const Tensor& gate, int64_t row, Row out) {
  load_row(gate, row, out.first(gate.cols));
  std::fill(out.begin() + gate.cols, out.end(), out.front());
}

/// `spare` is as long as the values.
void apply_gates(const Gate& op, int64_t row, Row values, Row spare) {
  if (!op.gate) return;
  load_gates(op.gate, row, spare);
  for (size_t col = 0; col < values.size(); ++col)
    values[col] *= gate_factor(static_cast<bool>(op.norm.gain), spare[col]).value;
}

/// Returns the inverse deviation.
float normalize_head(Row head, float epsilon) {
  double squares = 0;
  for (const float value : head) squares += value * value;
  const float inverse = 1 / std::sqrt(static_cast<float>(squares / static_cast<double>(head.size())) + epsilon);
  for (float& value : head) value *= inverse;
  return inverse;
}

/// x, normalized if the op has a norm, and without the gain.
void load_heads(const Gate& op, int64_t row, Row out) {
  load_row(op.x, row, out);
  for (int64_t first = 0; op.norm.gain && first < op.x.cols; first += op.norm.gain.cols)
    normalize_head(out.subspan(first, op.norm.gain.cols), op.norm.epsilon);
}

/// For each column of x.
std::vector<float> gains_of(const Gate& op) {
  const std::vector<float> head = op.norm.gain ? load_gain(op.norm) : std::vector{1.0F};
  std::vector<float> all(op.x.cols);
  for (size_t col = 0; col < all.size(); ++col) all[col] = head[col % head.size()];
  return all;
}

/// The gradient of what the gate multiplies. `spare` is as long as the row.
void load_gated_grad(const GateBackward& op, int64_t row, Row out, Row spare) {
  load_row(op.grad, row, out);
  apply_gates(op.forward, row, out, spare);
}

void add_gain_grad(const GateBackward& op, const Extent& extent) {
  std::vector<float> sums(extent.cols);
  produce({.column_sums = Tensor::dense(sums.data(), DType::f32, 1, extent.cols)}, extent,
          [&](int64_t row, Row values, Row spare) {
            load_gated_grad(op, row, values, spare.first(extent.cols));
            load_heads(op.forward, row, spare.first(extent.cols));
            for (int64_t col = 0; col < extent.cols; ++col) values[col] *= spare[col];
          });
  for (int64_t col = 0; col < extent.cols; ++col) op.gain_grad.as<float>()[col % op.gain_grad.cols] += sums[col];
}

void write_gate_grad(const GateBackward& op, std::span<const float> gains) {
  const Gate& gate = op.forward;
  const int64_t cols = gate.x.cols;
  for_each_row(gate.x.rows, 3 * cols, [&](int64_t row, Row spare) {
    const Row values = spare.first(cols);
    const Row heads = spare.subspan(cols, cols);
    const Row gates = spare.last(cols);
    load_row(op.grad, row, values);
    load_heads(gate, row, heads);
    load_gates(gate.gate, row, gates);
    for (int64_t col = 0; col < cols; ++col)
      values[col] *= heads[col] * gains[col] * gate_factor(static_cast<bool>(gate.norm.gain), gates[col]).slope;
    for (int64_t col = gate.gate.cols; col < cols; ++col) values[0] += values[col];
    if (gate.live_rows != nullptr && row >= *gate.live_rows) std::ranges::fill(values, 0);
    store_row(values.first(gate.gate.cols), op.gate_grad, row);
  });
}

}  // namespace

void execute(const Gate& op) {
  const int64_t cols = op.x.cols;
  const std::vector<float> gains = gains_of(op);
  produce(op.out, {op.x.rows, cols, op.live_rows}, [&](int64_t row, Row values, Row spare) {
    load_heads(op, row, values);
    for (int64_t col = 0; col < cols; ++col) values[col] *= gains[col];
    apply_gates(op, row, values, spare.first(cols));
    if (!op.addend) return;
    load_row(op.addend, row, spare.first(cols));
    for (int64_t col = 0; col < cols; ++col) values[col] += spare[col];
  });
}

void execute(const GateBackward& op) {
  const Gate& gate = op.forward;
  const int64_t cols = gate.x.cols;
  const Extent extent{gate.x.rows, cols, gate.live_rows};
  const std::vector<float> gains = gains_of(gate);
  execute(gate);
  if (op.gain_grad) add_gain_grad(op, extent);
  if (gate.gate) write_gate_grad(op, gains);
  produce({op.x_grad}, extent, [&](int64_t row, Row values, Row spare) {
    load_gated_grad(op, row, values, spare.first(cols));
    if (!gate.norm.gain) return;
    const int64_t size = gate.norm.gain.cols;
    load_row(gate.x, row, spare.first(cols));
    for (int64_t first = 0; first < cols; first += size) {
      const float inverse = normalize_head(spare.subspan(first, size), gate.norm.epsilon);
      float along = 0;
      for (int64_t col = first; col < first + size; ++col) along += values[col] * gains[col] * spare[col];
      along /= static_cast<float>(size);
      for (int64_t col = first; col < first + size; ++col)
        values[col] = (values[col] * gains[col] - spare[col] * along) * inverse;
    }
  });
}

void execute(const SplitGates& op) {
  const GatedHeads& parts = op.parts;
  for_each_row(op.x.rows, 2 * op.x.cols, [&](int64_t row, Row spare) {
    const Row qkv = spare.subspan(op.x.cols, parts.qkv.cols);
    const Row gates = spare.last(parts.gates.cols);
    load_row(op.x, row, spare.first(op.x.cols));
    for (int64_t col = 0; col < op.x.cols; col += parts.head_size) {
      const auto [is_gate, place] = parts.place_of(col);
      std::copy_n(&spare[col], std::min(parts.head_size, op.x.cols - col), &(is_gate ? gates : qkv)[place]);
    }
    store_row(qkv, parts.qkv, row);
    store_row(gates, parts.gates, row);
  });
}

void execute(const JoinGates& op) {
  const GatedHeads& parts = op.parts;
  const int64_t cols = parts.qkv.cols + parts.gates.cols;
  produce(op.out, {parts.qkv.rows, cols, op.live_rows}, [&](int64_t row, Row values, Row spare) {
    const Row qkv = spare.first(parts.qkv.cols);
    const Row gates = spare.last(parts.gates.cols);
    load_row(parts.qkv, row, qkv);
    load_row(parts.gates, row, gates);
    for (int64_t col = 0; col < cols; col += parts.head_size) {
      const auto [is_gate, place] = parts.place_of(col);
      std::copy_n(&(is_gate ? gates : qkv)[place], std::min(parts.head_size, cols - col), &values[col]);
    }
  });
}

}  // namespace octavo::cpu
