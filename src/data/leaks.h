#pragma once

#include "data/input.h"

namespace octavo {

struct KeptApart {
  int64_t files = 0;
  bool is_all_validated = false;  ///< then the user is measuring the training data itself, and none is left out
};

/// Takes the validation files, and copies of them, out of the training data. Examples that overlap are for
/// ValidSources.
KeptApart keep_apart(std::vector<Input>& train, std::span<const Input> valid);

/// Where a held-out split is named as data beside the training split, as a shell's wildcard does.
void warn_of_named_splits(std::span<const std::filesystem::path> paths, std::span<const std::filesystem::path> valid);

}  // namespace octavo
