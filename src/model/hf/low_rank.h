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
  /// For a stack of so many matrices, as PEFT stores it: `a` has the rows of each in turn, and `b` their columns
  /// interleaved.
  int64_t experts = 1;
  int64_t first = 0;  ///< of the stack's rows, at which the weight starts

  int64_t rank() const { return a.shape[0] / experts; }
  /// The A of the expert that has this output of the weight.
  std::vector<float> a_values(int64_t output = 0) const;
  /// The rows of B for so many outputs, which are all one expert's.
  std::vector<float> b_values(int64_t output, int64_t count) const;

  /// Adds it to whole rows of the weight as stored, from `first_row` on.
  void add_to(int64_t first_row, std::span<float> values) const;
};

}  // namespace octavo
