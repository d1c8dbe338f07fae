#pragma once

#include <functional>
#include <numeric>

#include "model/hf/block_scales.h"
#include "model/hf/low_rank.h"

namespace octavo {

/// Calls `visit(first_row, rows)` for each piece of a matrix.
void for_each_piece(int64_t rows, int64_t cols, const std::function<void(int64_t, int64_t)>& visit);

/// A tensor of a model's files, with all that makes its real values. A vector is one row, and a
/// stack of matrices has all their rows.
struct StoredMatrix {
  FileTensor tensor;
  std::optional<BlockScales> scales;
  std::vector<LowRankChange> changes;
  std::vector<FileTensor> averaged_with;  ///< of its shape, and not FP8
  bool is_vector = false;                 ///< whatever its shape

  int64_t rows() const { return std::accumulate(tensor.shape.begin(), first_of_row(), int64_t{1}, std::multiplies()); }
  int64_t cols() const { return std::accumulate(first_of_row(), tensor.shape.end(), int64_t{1}, std::multiplies()); }
  std::vector<int64_t>::const_iterator first_of_row() const {
    return is_vector ? tensor.shape.begin() : tensor.shape.end() - 1;
  }

  /// Whether the stored bytes are the real values, as `dtype`.
  bool holds(DType dtype) const { return tensor.dtype == dtype && !scales && changes.empty() && averaged_with.empty(); }

  /// Calls `visit(first_row, bytes)` with each piece as it is stored.
  void read_bytes(const std::function<void(int64_t, std::span<const std::byte>)>& visit) const;
  /// Calls `visit(first_row, values)` with the real values of each piece, which it may overwrite.
  void read_values(const std::function<void(int64_t, std::span<float>)>& visit) const;
};

}  // namespace octavo
