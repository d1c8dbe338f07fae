#pragma once

#include "cli/flags.h"

namespace octavo::cli {

struct TomlEntry {
  std::string key;
  std::vector<std::string> values;  ///< as they would stand on a command line
  int64_t line = 0;
};

/// A file of `key = value` lines, where a value may be a list.
std::vector<TomlEntry> read_toml(const std::filesystem::path& file);

std::string to_toml(const std::vector<std::pair<std::string, Value>>& settings);

}  // namespace octavo::cli
