#include "translate/formats/po.h"

#include <charconv>
#include <utility>

#include "core/error.h"
#include "text/characters.h"
#include "text/utf8.h"
#include "translate/formats/formats.h"
#include "translate/formats/lines.h"
#include "translate/formats/target_language.h"

namespace octavo::content {
namespace {

constexpr std::string_view kEscaped = "\a\b\f\n\r\t\v\"\\";
constexpr std::string_view kEscapes = "abfnrtv\"\\";

std::string unquoted(std::string_view quoted, int64_t line) {
  std::string text;
  size_t at = 1;
  for (; at < quoted.size() && quoted[at] != '"'; ++at) {
    const bool is_escape = quoted[at] == '\\' && at + 1 < quoted.size();
    at += is_escape ? 1 : 0;
    if (!is_escape) {
      text += quoted[at];
    } else if (const size_t known = kEscapes.find(quoted[at]); known != std::string_view::npos) {
      text += kEscaped[known];
    } else {
      const bool is_hex = quoted[at] == 'x';
      const std::string_view digits = quoted.substr(at + (is_hex ? 1 : 0), is_hex ? 2 : 3);
      uint8_t byte = 0;
      const auto [end, fault] = std::from_chars(digits.begin(), digits.end(), byte, is_hex ? 16 : 8);
      if (fault != std::errc()) reject(R"(line {}: a backslash starts no escape; write it as \\)", line);
      text += static_cast<char>(byte);
      at = static_cast<size_t>(end - quoted.begin()) - 1;
    }
  }
  if (!quoted.starts_with('"') || at + 1 != quoted.size())
    reject(R"(line {}: the text must stand between two quotes; write one within it as \")", line);
  return replace_invalid_utf8(text);
}

std::string escape_po(std::string_view text) {
  std::string result;
  for (const char byte : text) {
    const size_t known = kEscaped.find(byte);
    if (known != std::string_view::npos) result += '\\';
    result += known == std::string_view::npos ? byte : kEscapes[known];
  }
  return result;
}

/// Empty if the header lacks it.
std::string_view field_of(std::string_view header, std::string_view name) {
  for (const Line& line : lines_of(header)) {
    if (line.text.starts_with(name)) return trim(line.text.substr(name.size()));
  }
  return {};
}

/// A template leaves these open. Its two plural forms are those of gettext's default rule.
std::string completed_header(std::string_view header, std::string_view language) {
  const std::string_view source = field_of(header, "X-Source-Language:");
  const bool is_named = names_target(field_of(header, "Language:"), source.empty() ? "en" : source, language);
  std::string result;
  for (const Line& line : lines_of(header)) {
    result += !is_named && line.text.starts_with("Language:") ? fmt::format("Language: {}", language) : line.text;
    result += line.end;
  }
  return replace_all(result, "nplurals=INTEGER; plural=EXPRESSION", "nplurals=2; plural=(n != 1)");
}

}  // namespace

std::string po_charset(std::string_view bytes) {
  constexpr std::string_view kField = "; charset=";
  const size_t at = bytes.find(kField, bytes.find("\"Content-Type:"));
  if (at == std::string_view::npos) return "";
  bytes.remove_prefix(at + kField.size());
  const std::string name = lower_case(std::string(bytes.substr(0, bytes.find_first_of("\\\" \r\n"))));
  return name.starts_with("utf") || is_one_of(name, " charset ascii us-ascii ") ? "" : name;
}

std::vector<PoEntry> parse_po(std::string_view text) {
  std::vector<PoEntry> entries;
  PoField context;
  PoField* field = nullptr;
  bool is_fuzzy = false;
  int64_t number = 0;
  const auto require_target = [&] {
    if (!entries.empty() && entries.back().targets.empty())
      reject("line {}: the entry has no msgstr; give it one", entries.back().line);
  };
  for (const Line& one : lines_of(text)) {
    ++number;
    std::string_view line = trim(one.text);
    if (line.starts_with("#,")) is_fuzzy = line.find("fuzzy") != std::string_view::npos;
    if (line.starts_with("#~")) is_fuzzy = false;
    if (line.empty() || line.starts_with('#')) continue;
    const std::string_view keyword = trim(line.substr(0, line.find('"')));
    line = trim(line.substr(keyword.size()));
    if (keyword == "msgid") {
      require_target();
      field = &entries.emplace_back(PoEntry{number, std::exchange(is_fuzzy, false)}).source;
    } else if (keyword == "msgctxt") {
      field = &(context = {});
    } else if (!entries.empty() &&
               (keyword == "msgid_plural" || keyword == "msgstr" || keyword.starts_with("msgstr["))) {
      field = keyword == "msgid_plural" ? &entries.back().plural : &entries.back().targets.emplace_back();
    } else if (!keyword.empty() || field == nullptr) {
      reject("line {}: this is no part of a PO entry; start it with msgid, msgstr, a quote or #", number);
    }
    field->text += unquoted(line, number);
    field->written = {keyword.empty() ? field->written.begin() : line.begin(), line.end()};
  }
  require_target();
  return entries;
}

Frame read_po(std::string_view text, std::string_view language, Content& content) {
  const std::string line_end = text.find("\r\n") == std::string_view::npos ? "\n" : "\r\n";
  Frame frame;
  const char* done = text.begin();
  const auto replace = [&](const PoField& field) {
    frame.bytes.append(std::exchange(done, field.written.end()), field.written.begin());
  };
  for (const PoEntry& entry : parse_po(text)) {
    for (const PoField& target : entry.targets) {
      if (entry.is_header()) {
        const std::string header = completed_header(target.text, language);
        if (header == target.text) continue;
        replace(target);
        frame.bytes += "\"\"";
        for (const Line& line : lines_of(header))
          frame.bytes += fmt::format("{}\"{}{}\"", line_end, escape_po(line.text), escape_po(line.end));
      } else if (target.text.empty()) {
        // A language with one form for all numbers takes the plural.
        const bool is_plural =
            !entry.plural.text.empty() && (&target != &entry.targets.front() || entry.targets.size() == 1);
        Passage passage;
        passage.add_text((is_plural ? entry.plural : entry.source).text);
        replace(target);
        frame.bytes += '"';
        frame.insert(content.add({std::move(passage), Splitting::sentences, escaping(escape_po)}));
        frame.bytes += '"';
      }
    }
  }
  frame.bytes.append(done, text.end());
  return frame;
}

}  // namespace octavo::content
