#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/portable.h"

namespace octavo {

/// The elements of an FP8 matrix that share a scale. Zero stands for the whole side.
struct ScaleBlock {
  int64_t rows = 0;
  int64_t cols = 0;
};

/// The scales of an FP8 matrix in host memory: a real value is the stored one times its block's scale.
class BlockScales {
 public:
  /// They start at zero.
  BlockScales(int64_t rows, int64_t cols, ScaleBlock block)
      : block_{block.rows > 0 ? block.rows : rows, block.cols > 0 ? block.cols : cols},
        rows_(ceil_div(rows, block_.rows)),
        cols_(ceil_div(cols, block_.cols)),
        values_(rows_ * cols_) {}

  std::vector<int64_t> shape() const { return {rows_, cols_}; }
  std::span<float> values() { return values_; }

  /// Calls `visit(part, index)` for each block that a row of the matrix crosses.
  template <class Visit>
  void for_each_block(int64_t row, std::span<float> values, Visit visit) const {
    for (int64_t block = 0; block < cols_; ++block) {
      const int64_t first = block * block_.cols;
      visit(values.subspan(first, std::min(block_.cols, std::ssize(values) - first)),
            row / block_.rows * cols_ + block);
    }
  }

  /// Whether each row has one scale, which it may share.
  bool spans_rows() const { return cols_ == 1; }
  bool has_squares(int64_t size) const { return block_.rows == size && block_.cols == size; }

  /// Of the block that holds an element.
  float at(int64_t row, int64_t col) const { return values_[row / block_.rows * cols_ + col / block_.cols]; }
  float operator[](int64_t index) const { return values_[index]; }

 private:
  ScaleBlock block_;
  int64_t rows_;
  int64_t cols_;
  std::vector<float> values_;
};

}  // namespace octavo
