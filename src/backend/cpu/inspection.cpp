#include "backend/cpu/blocks.h"
#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {

void execute(const CountCodes& op) {
  for (int64_t row = 0; row < op.x.rows; ++row) {
    const auto* codes = static_cast<const uint8_t*>(op.x.at(row));
    for (int64_t col = 0; col < op.x.cols; ++col) ++op.counts[codes[col] % CountCodes::kMagnitudes];
  }
}

void execute(const RowErrors& op) {
  for_each_row(op.x.rows, 2 * op.x.cols, [&](int64_t row, Row spare) {
    const Row x = spare.first(op.x.cols);
    const Row reference = spare.subspan(op.x.cols);
    load_row(op.x, row, x);
    load_row(op.reference, row, reference);
    float difference = 0;
    float size = 0;
    for (size_t col = 0; col < x.size(); ++col) {
      difference += (x[col] - reference[col]) * (x[col] - reference[col]);
      size += reference[col] * reference[col];
    }
    op.errors.as<float>()[row] = row_error(difference, size);
  });
}

void execute(const Widen& op) {
  for_each_row(op.out.rows, op.out.cols, [&](int64_t row, Row values) {
    load_row(op.x.values, row, values);
    if (op.x.blocks == Blocks::none) {
      for (float& value : values) value *= *op.x.scales.as<float>();
    } else {
      apply_block_scales(op.x, row, values);
    }
    store_row(values, op.out, row);
  });
}

}  // namespace octavo::cpu
