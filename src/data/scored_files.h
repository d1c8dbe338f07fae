#pragma once

#include <filesystem>

#include "translate/scores.h"

namespace octavo {

/// Line-aligned translations and their references. Refuses files of unequal length, unless by blank lines at the end.
std::vector<ScoredSentence> read_scored_files(const std::filesystem::path& hypotheses,
                                              std::span<const std::filesystem::path> references,
                                              std::string_view encoding = {});

}  // namespace octavo
