#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace octavo {

struct ChoiceQuestion {
  std::string prompt;
  std::vector<std::string> choices;
  size_t answer = 0;
  std::string place;  ///< "questions.jsonl, line 12"
};

/// JSON Lines or a JSON list, of `prompt`, `choices` and `answer`. docs/compare.md has their other names.
std::vector<ChoiceQuestion> read_choices(const std::filesystem::path& file, std::string_view encoding = {});

}  // namespace octavo
