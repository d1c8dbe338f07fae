#pragma once

#include "model/arch/layer_spec.h"

namespace octavo {

/// All that a layer's RotaryTables follow from.
struct Rotary {
  RopeSpec rope;
  int64_t head_size = 0;
  /// On the cosines and sines, and so on both queries and keys: the way in which a layer gets its own scale of scores.
  double magnitude = 1;

  /// Nothing for a layer without RoPE.
  static std::optional<Rotary> of(const AttentionSpec& attention);

  /// For sequences of up to so many positions.
  RotaryTables place(Arena& arena, int64_t positions) const;
  void upload(Backend& backend, const RotaryTables& tables) const;

  bool operator==(const Rotary&) const = default;
};

}  // namespace octavo
