#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace octavo {

struct ChoiceQuestion {
  std::string prompt;
  std::vector<std::string> choices;
  size_t answer = 0;
  int64_t line = 0;
};

/// A JSON Lines file of `prompt`, `choices` and `answer`. docs/compare.md has the other names that they may have.
std::vector<ChoiceQuestion> read_choices(const std::filesystem::path& file);

}  // namespace octavo
