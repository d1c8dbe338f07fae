#pragma once

#include "core/arena.h"
#include "ops/layouts.h"

namespace octavo {

/// Which FP8 layouts of a matrix are wanted.
struct Orientations {
  bool rowwise = false;
  bool transposed = false;
};

/// How one tensor is cast to FP8: with one scale, in blocks, or not at all.
struct Quantizer {
  DType format = DType::e4m3;
  Scale* scale = nullptr;
  Blocks blocks = Blocks::none;
  int32_t label = kNoLabel;

  explicit operator bool() const { return scale != nullptr || blocks != Blocks::none; }

  /// Room for a [rows, cols] matrix as this casts it. Empty if it does not, or if no layout is wanted.
  Layouts place(Arena& arena, int64_t rows, int64_t cols, Orientations wanted) const;
};

}  // namespace octavo
