#include <algorithm>

#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

void add_row(const Tensor& table, int64_t row, float factor, Row total, Row spare) {
  if (row < 0) return;
  load_row(table, row, spare.first(total.size()));
  for (size_t col = 0; col < total.size(); ++col) total[col] += factor * spare[col];
}

}  // namespace

void execute(const Cast& op) {
  produce(op.out, {op.x.rows, op.x.cols, op.live_rows},
          [&](int64_t row, Row values, Row /*spare*/) { load_row(op.x, row, values); });
}

void execute(const ScaleRows& op) {
  for_each_row(op.x.rows, op.x.cols, [&](int64_t row, Row values) {
    load_row(op.x, row, values);
    for (float& value : values) value *= op.factors.as<float>()[row];
    store_row(values, op.x, row);
  });
}

void execute(const Transpose& op) {
  if (!is_fp8(op.x.dtype)) {
    const std::vector<float> x = load_all(op.x);
    return for_each_row(op.out.rows, op.out.cols, [&](int64_t row, Row values) {
      for (int64_t col = 0; col < op.out.cols; ++col) values[col] = x[col * op.x.cols + row];
      store_row(values, op.out, row);
    });
  }
  const int64_t length = padded(op.x.rows);
  for_each_row(padded(op.x.cols), 0, [&](int64_t row, Row /*spare*/) {
    const auto* from = static_cast<const uint8_t*>(op.x.at(0, row));
    auto* to = static_cast<uint8_t*>(op.out.at(row));
    for (int64_t col = 0; col < length; ++col) to[col] = from[col * op.x.stride];
  });
}

void execute(const Gather& op) {
  produce(op.out, {op.ids.cols, op.table.cols, op.live_rows}, [&](int64_t row, Row values, Row spare) {
    std::fill(values.begin(), values.end(), 0.0F);
    add_row(op.table, op.ids.as<int32_t>()[row], op.factor, values, spare);
    if (op.second_table) add_row(op.second_table, op.second_ids.as<int32_t>()[row], op.factor, values, spare);
  });
}

void execute(const ScatterAdd& op) {
  const auto row_at = [&](int64_t place) -> int64_t { return op.order ? op.order.as<int32_t>()[place] : place; };
  const auto id_at = [&](int64_t place) { return op.ids.as<int32_t>()[row_at(place)]; };
  for_each_row(op.x.rows, 2 * op.x.cols, [&](int64_t first, Row spare) {
    const int32_t id = id_at(first);
    if (id < 0 || (first > 0 && id_at(first - 1) == id)) return;  // the first row of an id sums them all
    const Row total = spare.first(op.x.cols);
    load_row(op.table, id, total);
    for (int64_t place = first; place < op.x.rows && id_at(place) == id; ++place) {
      add_row(op.x, row_at(place), op.factor, total, spare.subspan(op.x.cols));
    }
    store_row(total, op.table, id);
  });
}

void execute(const Fill& op) {
  // In pieces, since a flat buffer is one very long row.
  constexpr int64_t kPiece = 1 << 16;
  const int64_t pieces = ceil_div(op.out.cols, kPiece);
  for_each_row(op.out.rows * pieces, std::min(kPiece, op.out.cols), [&](int64_t task, Row spare) {
    const int64_t row = task / pieces;
    const int64_t first = task % pieces * kPiece;
    const Row values = spare.first(std::min(kPiece, op.out.cols - first));
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = op.mean;
      if (op.deviation != 0) values[i] += op.deviation * random_normal(op.key, row * op.out.cols + first + i);
    }
    store_floats(values, op.out.dtype, op.out.at(row, first));
  });
}

}  // namespace octavo::cpu
