#pragma once

// Which of an input's translations training leaves out.

#include <array>
#include <filesystem>

#include "data/input.h"
#include "translate/noise.h"

namespace octavo {

using NoiseCounts = std::array<int64_t, kNoiseNames.size()>;

class Cleaning {
 public:
  /// Drops nothing.
  Cleaning() = default;
  /// From the cache, after reading the input on all threads if it is not there. It drops nothing of an input that is
  /// not to be cleaned, or does not start with a translation.
  explicit Cleaning(const Input& input);

  /// Of the translation with this index among the input's.
  Noise noise_of(int64_t index) const { return index < std::ssize(noise_) ? noise_[index] : Noise::none; }
  const NoiseCounts& counts() const { return counts_; }
  /// Empty if it drops nothing.
  const std::string& fingerprint() const { return fingerprint_; }

  /// Says what it drops, and what it keeps because most of the input is so. Returns the file in the cache that lists
  /// the dropped rows as JSON Lines, if there are any.
  std::filesystem::path report(const Input& input) const;

 private:
  std::vector<Noise> noise_;
  NoiseCounts counts_{};
  uint32_t spared_ = 0;  ///< a bit for each kind of noise that is too common to be noise
  std::string fingerprint_;
};

}  // namespace octavo
