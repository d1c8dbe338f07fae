#pragma once

#include "data/input.h"

namespace octavo {

/// Takes the validation files, and copies of them, out of the training data, unless it has no others. Returns how many.
/// Examples that only overlap are for ValidSources.
int64_t keep_apart(std::vector<Input>& train, std::span<const Input> valid);

/// Where a held-out split is named as data beside the training split, as a shell's wildcard does.
void warn_of_named_splits(std::span<const std::filesystem::path> paths, std::span<const std::filesystem::path> valid);

/// For training data that is all validated on.
void warn_of_no_holding_out();

}  // namespace octavo
