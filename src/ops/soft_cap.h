#pragma once

#include <cmath>

#include "core/tensor.h"

namespace octavo {

/// Keeps x smoothly within ± `cap`, as Gemma 2 does with its scores and logits. A cap of 0 is none.
OCTAVO_PORTABLE float soft_capped(float x, float cap) { return cap > 0 ? cap * tanhf(x * (1 / cap)) : x; }

/// Its derivative, from its result.
OCTAVO_PORTABLE float soft_cap_slope(float capped, float cap) {
  return cap > 0 ? 1 - capped * capped * (1 / (cap * cap)) : 1;
}

/// Caps x in place. The losses' backward ops apply the slope.
struct SoftCap {
  Tensor x;
  float cap = 0;

  void check() const;
};

}  // namespace octavo
