#pragma once

#include <span>

#include "model/hf/tensor_files.h"

namespace octavo {

/// What a LoRA adapter adds to a weight: scale × B · A.
struct LowRankChange {
  FileTensor a;  ///< [rank, inputs]
  FileTensor b;  ///< [outputs, rank]
  float scale = 1;
  bool transposed = false;  ///< the weight is stored as [inputs, outputs]

  /// Adds it to whole rows of the weight as stored, from `first_row` on.
  void add_to(int64_t first_row, std::span<float> values) const;
};

}  // namespace octavo
