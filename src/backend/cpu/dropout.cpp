#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {

void execute(const Dropout& op) {
  produce(op.out, {op.x.rows, op.x.cols, op.live_rows}, [&](int64_t row, Row values, Row addend) {
    load_row(op.x, row, values);
    if (op.addend) load_row(op.addend, row, addend.first(values.size()));
    uint64_t word = 0;
    for (int64_t col = 0; col < op.x.cols; ++col) {
      if (col % Mask::kPerWord == 0) word = op.mask.bits(row, col);
      values[col] = values[col] * op.mask.factor(word, col) + (op.addend ? addend[col] : 0);
    }
  });
}

}  // namespace octavo::cpu
