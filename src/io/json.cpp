#include "io/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/error.h"
#include "io/file.h"

namespace octavo {
namespace {

int64_t line_at(std::string_view text, size_t offset) { return 1 + std::ranges::count(text.substr(0, offset), '\n'); }

void check_depth(std::string_view text, std::string_view source_name) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (byte == '\\') ++at;
    } else if (byte == ']' || byte == '}') {
      --depth;
    } else if ((byte == '[' || byte == '{') && ++depth > kMaxJsonDepth) {
      reject("{}, line {}: the JSON is nested more than {} deep; check that this is the right file", source_name,
             line_at(text, at), kMaxJsonDepth);
    }
  }
}

/// The library's message without its code and position, and without its quotation, which may be long or binary.
std::string_view cause_of(const nlohmann::json::exception& error) {
  std::string_view cause = error.what();
  cause = cause.substr(0, cause.find("; last read"));
  const std::string_view separator = cause.find(" - ") == std::string_view::npos ? "] " : " - ";
  return cause.substr(cause.find(separator) + separator.size(), 200);
}

}  // namespace

nlohmann::json parse_json(std::string_view text, std::string_view source_name) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    reject("{}, line 1: JSON must be UTF-8, and this is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`",
           source_name);
  }
  check_depth(text, source_name);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    reject("{}, line {}: invalid JSON ({}); repair the file, or copy it again", source_name,
           line_at(text, error.byte - 1), cause_of(error));
  } catch (const nlohmann::json::exception& error) {
    reject("{}: invalid JSON ({}); repair the file, or copy it again", source_name, cause_of(error));
  }
}

void refuse_newer_format(const nlohmann::json& record, int64_t newest, const std::filesystem::path& file) {
  const auto version = record.find("format_version");
  if (version == record.end() || !version->is_number() || *version <= newest) return;
  reject("{} has format version {}, and this Octavo reads up to {}; update Octavo", file.string(), version->dump(),
         newest);
}

nlohmann::json read_json(const std::filesystem::path& path) { return parse_json(read_file(path), path.string()); }

}  // namespace octavo
