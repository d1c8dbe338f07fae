#pragma once

// A delta-net's small weights are stored whole, in FP32, and each rank reads those of its own heads.

#include "ops/delta_net.h"

namespace octavo {

/// `whole` holds all ranks' filters or their gradients, and may be absent. `own` is this rank's shape.
inline Filters own_filters(const Tensor& whole, const DeltaShape& own, int64_t rank, int64_t ranks) {
  const int64_t keys = own.key_cols() * own.taps;
  const int64_t values = own.value_cols() * own.taps;
  return {whole.slice_cols(rank * keys, keys), whole.slice_cols((ranks + rank) * keys, keys),
          whole.slice_cols(2 * ranks * keys + rank * values, values)};
}

inline DecayWeights own_decay(const DecayWeights& whole, const DeltaShape& own, int64_t rank) {
  return {whole.log_rates.slice_cols(rank * own.value_heads, own.value_heads),
          whole.step_biases.slice_cols(rank * own.value_heads, own.value_heads)};
}

}  // namespace octavo
