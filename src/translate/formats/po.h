#pragma once

// gettext's PO files. Its own library reads only from a path, and wraps every line anew as it writes.

#include <string>
#include <string_view>
#include <vector>

namespace octavo::content {

struct PoField {
  std::string text;
  std::string_view written;  ///< in the file, from its first quote to its last
};

struct PoEntry {
  int64_t line = 0;
  bool is_fuzzy = false;
  PoField source;
  PoField plural;
  std::vector<PoField> targets;

  bool is_header() const { return source.text.empty(); }
};

/// The encoding that the header names, in a file's first bytes. Empty for UTF-8, ASCII, or a template's blank.
std::string po_charset(std::string_view bytes);

/// Refuses what is malformed, with its line.
std::vector<PoEntry> parse_po(std::string_view text);

}  // namespace octavo::content
