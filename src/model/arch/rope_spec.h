#pragma once

// Rotary positions (RoPE), and the ways in which models stretch them to long contexts.

#include <nlohmann/json_fwd.hpp>

#include <vector>

#include "model/arch/config_fields.h"

namespace octavo {

/// transformers' `rope_type`, with `default` as plain.
enum class RopeKind : uint8_t { plain, linear, llama3, yarn, dynamic, longrope };

/// Its fields are the keys of `rope_parameters`. A kind ignores those that it does not have.
struct RopeSpec {
  double theta = 10000;
  RopeKind kind = RopeKind::plain;
  double rotated_share = 1;  ///< of each head's columns
  double factor = 1;
  int64_t original_context = 0;
  /// llama3 and yarn: a frequency that turns fewer times in the original context is stretched in full, and one that
  /// turns more often is kept.
  double fewest_turns = 0;
  double most_turns = 0;
  bool truncates = true;              ///< yarn: the ramp between those starts and ends at whole pairs
  double magnitude = 1;               ///< yarn and longrope: on the cosines and sines
  std::vector<double> short_factors;  ///< longrope: on each wavelength, in a sequence within the original context
  std::vector<double> long_factors;   ///< and in a longer one
  double alpha = 0;                   ///< dynamic, in Hunyuan: stretches θ within the original context
  double query_growth = 0;            ///< Ministral 3: queries grow with the logarithm of their position

  int64_t pairs(int64_t head_size) const {
    return static_cast<int64_t>(static_cast<double>(head_size) * rotated_share) / 2;
  }
  bool depends_on_length() const { return kind == RopeKind::dynamic || kind == RopeKind::longrope; }
  /// Of each pair, in radians for a position. The growth of θ under dynamic scaling is left out.
  std::vector<double> frequencies(int64_t head_size, bool is_long) const;

  bool operator==(const RopeSpec&) const = default;
};

/// From transformers 5's `rope_parameters`, or 4's `rope_theta` and `rope_scaling`.
nlohmann::json rope_parameters(const ConfigFields& config, double usual_theta);
RopeSpec read_rope(const ConfigFields& fields, int64_t head_size, int64_t context);

nlohmann::json rope_parameters(const RopeSpec& rope);
/// For both versions of transformers.
void write_rope(const RopeSpec& rope, nlohmann::json& config);

/// Where a config names none.
double longrope_magnitude(double factor, int64_t original_context);

}  // namespace octavo
