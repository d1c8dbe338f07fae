#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace octavo {

/// From best to worst.
enum class Verdict : uint8_t { none, pass, inconclusive, fail };

constexpr std::string_view name_of(Verdict verdict) {
  if (verdict == Verdict::none) return "none";
  return verdict == Verdict::pass ? "pass" : verdict == Verdict::fail ? "fail" : "inconclusive";
}

/// How much worse a candidate is than the baseline, as several samples of that show it.
struct Gap {
  static constexpr int64_t kMostSamples = 1000;

  /// `mean` is that of the samples, or a better estimate of the same.
  Gap(double mean, std::span<const double> samples, double tolerance);

  double value;
  double noise =
      NAN;  ///< the true gap is within this of `value`, with 95% confidence on either side; NaN of one sample
  Verdict verdict = Verdict::fail;
  std::optional<int64_t> more_samples;  ///< that would settle an inconclusive one, if up to kMostSamples would
};

/// Student's t below which 95% lie.
double student_t(int64_t freedom);

}  // namespace octavo
