#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "data/rows.h"

namespace octavo {

/// The files to train on, or those to validate on.
struct DataPaths {
  std::vector<std::filesystem::path> paths;
  std::filesystem::path source;
  std::filesystem::path target;

  bool empty() const { return paths.empty() && source.empty() && target.empty(); }
  /// Parallel text counts once.
  size_t count() const { return paths.size() + (source.empty() ? 0 : 1); }
};

/// What becomes of an example that is longer than a row.
enum class LongExamples : uint8_t { drop, cut };

/// The data as the user names it.
struct DataSettings {
  DataPaths train;
  DataPaths valid;
  RowOptions rows;
  bool both_directions = false;
  bool keeps_noisy = false;
  std::vector<double> mix;  ///< for each of `train.paths`, and then for its parallel text
  int64_t valid_split = 0;  ///< examples that training leaves out or, of plain text, tokens
  LongExamples long_examples = LongExamples::drop;
  std::string translation_template;
  std::filesystem::path chat_template;
  std::filesystem::path cache;

  bool validates_on_split() const { return valid_split > 0 && valid.empty(); }
};

}  // namespace octavo
