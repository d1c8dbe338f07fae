#include "compare/gap.h"

#include <array>

#include "core/statistics.h"

namespace octavo {
namespace {

/// One sample shows no spread, so it can only fail, and only by so many times the tolerance.
constexpr double kBeyondDoubt = 10;
constexpr int64_t kUsualSamples = 3;

Verdict verdict_of(double gap, double noise, double tolerance) {
  if (gap - noise > tolerance) return Verdict::fail;
  return gap + noise <= tolerance && noise <= tolerance ? Verdict::pass : Verdict::inconclusive;
}

double noise_of(double deviation, int64_t samples) {
  return student_t(samples - 1) * deviation / std::sqrt(static_cast<double>(samples));
}

}  // namespace

double student_t(int64_t freedom) {
  constexpr std::array kFirst{6.3138, 2.9200, 2.3534, 2.1318, 2.0150, 1.9432, 1.8946, 1.8595};
  if (freedom <= std::ssize(kFirst)) return kFirst.at(freedom - 1);
  const double inverse = 1 / static_cast<double>(freedom);  // Cornish and Fisher's series around the normal's
  return 1.64485 + inverse * (1.52377 + inverse * (1.42020 + inverse * 0.98300));
}

Gap::Gap(double mean, std::span<const double> samples, double tolerance) : value(mean) {
  const int64_t count = std::ssize(samples);
  if (!std::isfinite(mean)) return;
  if (count < 2) {
    if (mean > kBeyondDoubt * tolerance && tolerance > 0) return;
    verdict = Verdict::inconclusive;
    more_samples = kUsualSamples - count;
    return;
  }
  const double deviation = deviation_of(samples);
  noise = noise_of(deviation, count);
  verdict = verdict_of(mean, noise, tolerance);
  for (int64_t total = count + 1; verdict == Verdict::inconclusive && total <= kMostSamples && !more_samples; ++total) {
    if (verdict_of(mean, noise_of(deviation, total), tolerance) != Verdict::inconclusive) more_samples = total - count;
  }
}

}  // namespace octavo
