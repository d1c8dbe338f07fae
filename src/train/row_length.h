#pragma once

#include <functional>
#include <set>

#include "train/settings.h"

namespace octavo {

/// Lengthens the rows of `step` to hold examples of these lengths, as far as `limit` and the memory allow, and says so.
/// Where rows are packed, a default batch shrinks to keep its tokens. `fits` tells whether the job fits in memory with
/// `step` as it is then.
void lengthen_rows(StepSettings& step, const std::set<int64_t>& lengths, int64_t limit, bool packs,
                   const std::function<bool()>& fits);

}  // namespace octavo
