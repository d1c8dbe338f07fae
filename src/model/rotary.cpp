#include "model/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"

namespace octavo {
namespace {

double frequency_of(const RopeSpec& rope, int64_t head_size, int64_t pair) {
  const double plain = std::pow(rope.theta, -2.0 * static_cast<double>(pair) / static_cast<double>(head_size));
  if (!rope.scaling) return plain;
  const RopeScaling& scaling = *rope.scaling;
  const double turns = static_cast<double>(scaling.original_context) * plain / (2 * std::numbers::pi);
  const double kept =
      (turns - scaling.low_frequency_factor) / (scaling.high_frequency_factor - scaling.low_frequency_factor);
  return std::lerp(plain / scaling.factor, plain, std::clamp(kept, 0.0, 1.0));
}

}  // namespace

std::optional<Rotary> Rotary::of(const AttentionSpec& attention) {
  if (attention.scale && !attention.rope) fail("a layer without RoPE cannot have a scale of its own");
  if (!attention.rope) return std::nullopt;
  const double usual_divisor = std::sqrt(static_cast<double>(attention.heads.size));
  return Rotary{*attention.rope, attention.heads.size,
                attention.scale ? std::sqrt(*attention.scale * usual_divisor) : 1};
}

std::vector<float> Rotary::table(int64_t positions) const {
  const int64_t size = head_size;
  const auto factor = static_cast<float>(magnitude);
  std::vector<float> table(positions * size);
  for (int64_t pair = 0; pair < size / 2; ++pair) {
    const auto frequency = static_cast<float>(frequency_of(rope, size, pair));
    for (int64_t position = 0; position < positions; ++position) {
      const float angle = static_cast<float>(position) * frequency;  // in FP32, as published models were trained
      table[position * size + pair] = factor * std::cos(angle);
      table[position * size + size / 2 + pair] = factor * std::sin(angle);
    }
  }
  return table;
}

}  // namespace octavo
