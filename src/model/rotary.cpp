#include "model/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace octavo {
namespace {

double frequency_of(const ModelConfig& config, int64_t pair) {
  const double plain =
      std::pow(config.rope_theta, -2.0 * static_cast<double>(pair) / static_cast<double>(config.heads.size));
  if (!config.rope_scaling) return plain;
  const RopeScaling& scaling = *config.rope_scaling;
  const double turns = static_cast<double>(scaling.original_context) * plain / (2 * std::numbers::pi);
  const double kept =
      (turns - scaling.low_frequency_factor) / (scaling.high_frequency_factor - scaling.low_frequency_factor);
  return std::lerp(plain / scaling.factor, plain, std::clamp(kept, 0.0, 1.0));
}

}  // namespace

std::vector<float> rotary_table(const ModelConfig& config, int64_t positions) {
  const int64_t size = config.heads.size;
  std::vector<float> table(positions * size);
  for (int64_t pair = 0; pair < size / 2; ++pair) {
    const auto frequency = static_cast<float>(frequency_of(config, pair));
    for (int64_t position = 0; position < positions; ++position) {
      const float angle = static_cast<float>(position) * frequency;  // in FP32, as published models were trained
      table[position * size + pair] = std::cos(angle);
      table[position * size + size / 2 + pair] = std::sin(angle);
    }
  }
  return table;
}

}  // namespace octavo
