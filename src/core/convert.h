#pragma once

// Conversions of runs of values in host memory. Pointers to stored values need no alignment.

#include <span>

#include "core/dtype.h"

namespace octavo {

/// Reads `out.size()` values of a floating-point `dtype`.
void load_floats(const void* source, DType dtype, std::span<float> out);

/// Writes `values` as FP32, BF16 or FP8, rounding to nearest even. FP8 values are first multiplied by `scale`.
void store_floats(std::span<const float> values, DType dtype, void* target, float scale = 1.0F);

/// The largest magnitude among `values` and `start`. NaN wins over everything.
float absolute_max(std::span<const float> values, float start = 0.0F);

}  // namespace octavo
