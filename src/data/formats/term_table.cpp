#include "data/formats/term_table.h"

#include <csv.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/error.h"
#include "core/log.h"
#include "data/files/text_reader.h"
#include "data/formats/language_codes.h"
#include "data/formats/names.h"
#include "text/characters.h"
#include "text/nfc.h"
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
    while (!line.empty()) cells.emplace_back(take_until(line, separator));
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
  const std::string code = as_language_code(cell);
  return is_language_code(code) ? std::string(without_region(canonical_language(code))) : "";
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
  return std::max(source, target) < cells.size() ? std::optional(Columns{source, target}) : std::nullopt;
}

std::vector<content::Term> terms_in(std::string_view text, char separator, const LanguagePair* pair) {
  std::vector<content::Term> terms;
  std::map<std::string, size_t> places;
  std::optional<Columns> columns;
  size_t width = 2;
  int64_t title = 0;  // the line of a row with one cell, which only a header below it excuses
  int64_t number = 0;
  for (const content::Line& line : content::lines_of(text)) {
    try {
      ++number;
      Cells cells = line.text.starts_with("sep=") && pair != nullptr ? Cells() : cells_of(line.text, separator);
      if (cells.empty()) continue;
      if (pair != nullptr && terms.empty() && !columns) {
        if (cells.size() == 1) title = number;
        columns = read_header(cells, *pair);
        if (columns) width = cells.size();
        if (cells.size() == 1 || columns) continue;
      }
      // DeepL's CSV may name the two languages after each pair.
      if (cells.size() == 4 && !language_in(cells[2]).empty() && !language_in(cells[3]).empty() && !columns)
        cells.resize(2);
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
  if (terms.empty()) reject("line 1: it has no terms; give it a source and a target in each row");
  return terms;
}

}  // namespace

std::vector<content::Term> parse_terms(std::string_view text, char separator) {
  return terms_in(text, separator, nullptr);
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
    return terms_in(text, separator, &pair);
  } catch (const InputError& error) {
    reject("{}, {}", file.string(), error.what());
  }
}

}  // namespace octavo
