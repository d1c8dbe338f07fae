#include "translate/bootstrap.h"

#include <algorithm>

#include "core/random.h"

namespace octavo {
namespace {

constexpr int64_t kResamplesPerPass = 8;

}  // namespace

// Fetching each sampled sentence would miss the cache once the corpus outgrows it. So a resample first notes how often
// it has each sentence, and one pass in order then serves several resamples.
std::vector<double> resampled_sums(std::span<const double> counts, size_t width, int64_t resamples, int64_t seed) {
  const size_t sentences = counts.size() / width;
  std::vector<double> sums(resamples * width);
#pragma omp parallel for
  for (int64_t first = 0; first < resamples; first += kResamplesPerPass) {
    const auto passing = static_cast<size_t>(std::min(kResamplesPerPass, resamples - first));
    std::vector<uint8_t> times(passing * sentences);  // the chance of 256 is below 1 in 256!
    for (size_t sample = 0; sample < passing; ++sample) {
      const uint64_t key = random_bits(random_key(seed, RandomUse::sampling), first + sample);
      uint8_t* own = &times[sample * sentences];
      for (size_t pick = 0; pick < sentences; ++pick) ++own[random_bits(key, pick) % sentences];
    }
    std::vector<double> totals(passing * width);
    for (size_t sentence = 0; sentence < sentences; ++sentence) {
      for (size_t sample = 0; sample < passing; ++sample) {
        const double weight = times[sample * sentences + sentence];
        for (size_t at = 0; at < width; ++at) totals[sample * width + at] += weight * counts[sentence * width + at];
      }
    }
    std::ranges::copy(totals, &sums[first * width]);
  }
  return sums;
}

}  // namespace octavo
