#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace octavo {

/// `counts` has `width` values for each sentence. For each resample, the result has the `width` sums over as many
/// sentences as there are, sampled with replacement.
std::vector<double> resampled_sums(std::span<const double> counts, size_t width, int64_t resamples, int64_t seed);

}  // namespace octavo
