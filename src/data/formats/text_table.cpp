// Telling a table that was saved as .txt from prose.

#include <algorithm>

#include "data/formats/cell_reader.h"
#include "data/formats/names.h"

namespace octavo {
namespace {

constexpr size_t kFirstLines = 32;
constexpr size_t kLongestHeader = 1024;

bool is_sure_header(std::string_view line, char separator, const FieldNames& fields) {
  if (line.size() > kLongestHeader || line.find(separator) == std::string_view::npos) return false;
  std::vector<std::string> cells;
  split_line(line, separator, cells);
  for (std::string& cell : cells) std::erase(cell, '"');
  // Prose has a space after its commas.
  if (separator != '\t' && std::ranges::any_of(cells, [](const std::string& cell) { return cell.starts_with(' '); }))
    return false;
  return fields.is_header(cells) &&
         std::ranges::count_if(cells, [&](const std::string& cell) { return fields.is_known(cell); }) >= 2;
}

}  // namespace

bool starts_as_table(const RowFile& file, const FieldNames& fields, bool wants_pairs) {
  LineReader reader(file.path, file.skip_bad_rows, file.encoding);
  std::vector<std::string_view> lines;
  for (std::string_view rest = reader.peek(); !rest.empty() && lines.size() < kFirstLines;) {
    const std::string_view line = take_until(rest, '\n');
    if (!trim(line).empty()) lines.push_back(line);
  }
  if (lines.empty()) return false;
  const auto has_tab = [](std::string_view line) { return line.find('\t') != std::string_view::npos; };
  const auto has_two_texts = [&](std::string_view line) { return has_tab(trim(line)); };
  const auto is_tabbed_header = [&](std::string_view line) { return is_sure_header(line, '\t', fields); };
  // A row may lack a side, and a title its tabs.
  if (wants_pairs && 4 * std::ranges::count_if(lines, has_two_texts) >= 3 * std::ssize(lines)) return true;
  if (is_sure_header(lines.front(), ',', fields) || is_sure_header(lines.front(), ';', fields)) return true;
  const auto header = std::ranges::find_if(lines, is_tabbed_header);
  return header != lines.end() && 2 * std::count_if(header, lines.end(), has_tab) > lines.end() - header;
}

}  // namespace octavo
