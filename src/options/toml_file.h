#pragma once

#include "options/flags.h"

namespace octavo {

struct TomlEntry {
  std::string key;
  std::vector<std::string> values;  ///< as they would stand on a command line
  int64_t line = 0;
};

/// A file of `key = value` lines, where a value may be a list.
std::vector<TomlEntry> read_toml(const std::filesystem::path& file);

struct TomlTable {
  std::string name;  ///< empty for the top level
  std::vector<TomlEntry> entries;
  int64_t line = 0;
};

/// The top level of a file, and then each of its [tables] and [[tables]], which hold no further ones.
std::vector<TomlTable> read_toml_tables(const std::filesystem::path& file);

std::string to_toml(const NamedValues& settings);

}  // namespace octavo
