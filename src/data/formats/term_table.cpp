#include "data/formats/term_table.h"

#include <csv.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "data/files/text_reader.h"
#include "data/formats/language_codes.h"
#include "data/formats/names.h"
#include "text/characters.h"
#include "text/nfc.h"
#include "translate/content/passage.h"
#include "translate/detection.h"
#include "translate/formats/lines.h"
#include "translate/languages.h"

namespace octavo {
namespace {

using Cells = std::vector<std::string>;

constexpr size_t kMostGlossaryBytes = size_t{64} << 20;

/// A term has no line break, so a row is a line.
Cells cells_of(std::string_view line, char separator) {
  Cells cells;
  if (separator == '\t') {
    while (!line.empty()) {
      // A spreadsheet quotes a cell that has a quote, and doubles that.
      const std::string_view cell = take_until(line, separator);
      const bool is_quoted = cell.size() > 3 && cell.starts_with('"') && cell.ends_with('"') &&
                             cell.find("\"\"") != std::string_view::npos;
      cells.push_back(is_quoted ? replace_all(cell.substr(1, cell.size() - 2), "\"\"", "\"") : std::string(cell));
    }
  } else {
    csv_parser parser{};
    csv_init(&parser, CSV_STRICT_FINI | CSV_STRICT);
    csv_set_delim(&parser, separator);
    const auto add = [](void* cell, size_t size, void* all) {
      static_cast<Cells*>(all)->emplace_back(size == 0 ? "" : static_cast<const char*>(cell), size);
    };
    const bool is_whole = csv_parse(&parser, line.data(), line.size(), add, nullptr, &cells) == line.size() &&
                          csv_fini(&parser, add, nullptr, &cells) == 0;
    csv_free(&parser);
    if (!is_whole) reject("a quote is out of place; put a term that has one between quotes, and double it");
  }
  for (std::string& cell : cells) cell = to_nfc(trim(without_byte_order_marks(cell)));
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

std::string language_in(const std::string& cell) {
  const std::string code = as_language_code(trim(std::string_view(cell).substr(0, cell.find('('))));
  return is_language_code(code) ? std::string(without_region(canonical_language(code))) : "";
}

/// DeepL's CSV may name the two languages after each pair.
bool names_languages(const Cells& cells) {
  return cells.size() == 4 && !language_in(cells[2]).empty() && !language_in(cells[3]).empty();
}

using Columns = std::array<size_t, 2>;  ///< the source's and the target's

/// Nothing unless it is a header.
std::optional<Columns> read_header(const Cells& cells, const LanguagePair& pair) {
  const auto place = [&](const auto& fits) {
    return static_cast<size_t>(std::ranges::find_if(cells, fits) - cells.begin());
  };
  const auto named = [&](std::string_view word) {
    return place([&](const std::string& cell) { return fold_name(cell).starts_with(word); });
  };
  if (std::max(named("source"), named("target")) < cells.size()) return Columns{named("source"), named("target")};
  const std::string_view from = without_region(pair.from);
  const std::string_view to = without_region(pair.to);
  const size_t target = place([&](const std::string& cell) { return language_in(cell) == to; });
  const size_t source = place([&](const std::string& cell) {
    const std::string own = language_in(cell);
    return !own.empty() && own != to && (cells.size() == 2 || (from.empty() ? own != "id" : own == from));
  });
  if (std::max(source, target) < cells.size()) return Columns{source, target};
  // The source's name is no term beside the name of another language.
  const auto is_other = [&](const std::string& cell) {
    return !language_in(cell).empty() && language_in(cell) != from;
  };
  if (cells.size() > 1 && !from.empty() && language_in(cells[0]) == from &&
      std::all_of(cells.begin() + 1, cells.end(), is_other))
    reject("the header has no column for {}; add one, or choose another glossary", language_name(pair.to));
  return {};
}

bool is_for(const Cells& cells, const LanguagePair& pair) {
  return (pair.from.empty() || language_in(cells[2]) == without_region(pair.from)) &&
         language_in(cells[3]) == without_region(pair.to);
}

/// Only the row below tells `dog,Hund,en,de` from a header.
bool starts_with_terms(const Cells& first, std::span<const content::Line> below, char separator) {
  if (!names_languages(first)) return false;
  const auto next =
      std::ranges::find_if(below, [](const content::Line& line) { return content::has_words(line.text); });
  const Cells cells = next == below.end() ? Cells() : cells_of(next->text, separator);
  return cells.size() <= 2 || names_languages(cells);
}

std::vector<content::Term> terms_in(std::string_view text, char separator, const LanguagePair& pair, bool is_file) {
  std::vector<content::Term> terms;
  std::map<std::string, size_t> places;
  std::optional<Columns> columns;
  size_t width = 2;
  int64_t title = 0;  // the line of a row with one cell, which only a header below it excuses
  int64_t number = 0;
  const std::vector<content::Line> lines = content::lines_of(text);
  bool may_be_header = is_file;
  for (const content::Line& line : lines) {
    try {
      ++number;
      Cells cells = line.text.starts_with("sep=") && is_file ? Cells() : cells_of(line.text, separator);
      if (cells.empty()) continue;
      if (may_be_header && cells.size() == 1) {
        title = number;
        continue;
      }
      if (std::exchange(may_be_header, false) &&
          !starts_with_terms(cells, std::span(lines).subspan(number), separator)) {
        columns = read_header(cells, pair);
        width = columns ? cells.size() : width;
        if (columns) continue;
      }
      if (!columns && names_languages(cells)) {
        if (!is_for(cells, pair)) continue;
        cells.resize(2);
      }
      if (!columns && (cells.size() != 2 || title > 0)) {
        number = title > 0 ? title : number;
        reject("it has {}; give each row a source and a target, or name those columns in a header",
               format_count(title > 0 ? 1 : std::ssize(cells), "column"));
      }
      const auto [source, target] = columns.value_or(Columns{0, 1});
      if (cells.size() > width)
        reject("it has more cells than the header; put a term that has the separator in quotes");
      cells.resize(std::max({cells.size(), source + 1, target + 1}));
      content::Term term{cells[source], cells[target]};
      if (width > 2 && term.source.empty() != term.target.empty()) continue;  // a term base has gaps
      content::check_term(term);
      const auto [place, is_new] = places.try_emplace(term.source, terms.size());
      if (!is_new && terms[place->second] != term) reject("{} has a second target; keep one", quote(term.source));
      if (is_new) terms.push_back(std::move(term));
      if (terms.size() > content::kMostTerms)
        reject("there are over {} terms; divide the glossary", format_count(content::kMostTerms));
    } catch (const InputError& error) {
      reject("line {}: {}", number, error.what());
    }
  }
  if (terms.empty())
    reject("line 1: it has no terms into {}; give it a source and a target in each row", language_name(pair.to));
  return terms;
}

}  // namespace

std::vector<content::Term> parse_terms(std::string_view text, char separator, const LanguagePair& pair) {
  return terms_in(text, separator, pair, false);
}

std::vector<content::Term> read_terms(const std::filesystem::path& file, std::string_view encoding,
                                      const LanguagePair& pair) {
  std::string text;
  for (TextReader reader(file, 0, encoding); reader.read(text);) {
    if (text.size() > kMostGlossaryBytes)
      reject("{} is over {}; divide it", file.string(), format_bytes(kMostGlossaryBytes));
  }
  // The separator is the one that the most lines have.
  const std::vector<content::Line> lines = content::lines_of(text);
  const char separator = std::ranges::max({'\t', ';', ','}, {}, [&](char one) {
    return std::ranges::count_if(
        lines, [&](const content::Line& line) { return line.text.find(one) != std::string_view::npos; });
  });
  try {
    return terms_in(text, separator, pair, true);
  } catch (const InputError& error) {
    reject("{}, {}", file.string(), error.what());
  }
}

}  // namespace octavo
