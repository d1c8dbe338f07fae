#include "data/formats/table_layout.h"

#include <algorithm>
#include <optional>
#include <span>
#include <tuple>

#include "data/formats/language_codes.h"
#include "data/formats/names.h"

namespace octavo {
namespace {

constexpr size_t kSampleRows = 32;
constexpr int64_t kRareLabels = 8;  ///< fewer than one row in so many
constexpr size_t kSampleBytes = size_t{1} << 20;

/// A first row with one of these, or with a language's name, is more likely a header than a pair.
constexpr std::string_view kHeaderWords =
    " source target src tgt trg input output question answer instruction response original translated reference"
    " sentence sentences text content label quelle ziel quelltext ausgangstext zieltext übersetzung frage antwort cible"
    " traduction réponse origen destino traducción traduzione tradução vertaling оригинал перевод 原文 译文 訳文 ";

/// The first rows, as one separator cuts them.
struct Sample {
  Dialect dialect;
  std::vector<TableRow> rows;
};

Sample take_sample(const RowFile& file, Dialect dialect, int64_t below_line) {
  Sample sample{dialect};
  CellReader reader(file, dialect);
  size_t bytes = 0;
  for (TableRow row; sample.rows.size() < kSampleRows && bytes < kSampleBytes && reader.next(row);) {
    bytes += row.text.size();
    if (row.line > below_line) sample.rows.push_back(row);
  }
  return sample;
}

/// From Excel's first line "sep=;".
std::optional<char> declared_separator(const RowFile& file) {
  std::string line;
  LineReader(file.path, file.skip_bad_rows, file.encoding).read_line(line);
  std::erase(line, '"');
  if (line.size() < 5 || line[4] <= '\0' || line.find_first_not_of(std::string{line[4], ' '}, 4) != std::string::npos) {
    return std::nullopt;
  }
  return fold_name(line.substr(0, 4)) == "sep=" ? std::optional(line[4]) : std::nullopt;
}

size_t count_filled(const TableRow& row) {
  return std::ranges::count_if(row.cells, [](const std::string& cell) { return !trim(cell).empty(); });
}

bool is_wide(const TableRow& row) { return count_filled(row) > 1; }

bool has_blank_between(const TableRow& row, const TableRow& next) {
  return row.line + std::ranges::count(row.text, '\n') + 1 < next.line;
}

/// Whether a space follows every separator.
bool is_padded(const TableRow& row, char separator) {
  std::vector<std::string> cells;
  split_line(row.text, separator, cells);
  if (trim(cells.back()).empty()) cells.pop_back();
  return separator != '\t' && cells.size() > 1 &&
         std::all_of(cells.begin() + 1, cells.end(), [](const std::string& cell) { return cell.starts_with(' '); });
}

/// Rows of data must not be dropped for titles, just because a later one holds a word such as "text".
void check_titles(const RowFile& file, std::span<const TableRow> above, const TableRow& header) {
  const auto is_like_data = [&](const TableRow& row) {
    return count_filled(row) >= std::max<size_t>(2, count_filled(header)) && !row.text.starts_with('#');
  };
  const auto count = std::ranges::count_if(above, is_like_data);
  if (count == 0 || (count == 1 && (has_blank_between(above.back(), header) || is_like_data(above.front())))) return;
  reject(
      "{}, line {} looks like a header, but the lines above it look like rows; remove them, or start the file with "
      "a header such as source,target",
      file.path.string(), header.line);
}

/// Whether the row is the first, or is set off from the one before it as a header is from a title.
bool stands_out(const Sample& sample, size_t index) {
  if (index == 0) return true;
  const TableRow& above = sample.rows[index - 1];
  const TableRow& row = sample.rows[index];
  return !is_wide(above) || count_filled(above) < count_filled(row) || above.text.starts_with('#') ||
         has_blank_between(above, row);
}

std::optional<TableLayout> find_header(const RowFile& file, const FieldNames& fields, std::span<const Sample> samples) {
  const Sample* best = nullptr;
  const TableRow* header = nullptr;
  // A lone word may be a title, so it yields to a wider header below it.
  const auto rank = [&](const TableRow& row) {
    return std::tuple(!is_wide(row), !fields.is_header(row.cells), row.line, -std::ssize(row.cells));
  };
  const auto is_known = [&](const std::string& cell) { return fields.is_known(cell); };
  for (const Sample& sample : samples) {
    for (size_t index = 0; index < sample.rows.size(); ++index) {
      const TableRow& row = sample.rows[index];
      if (sample.dialect.separator != '\t' && trim(row.text).find('\t') != std::string_view::npos) continue;
      if (!fields.is_header(row.cells) && !fields.may_be_header(row.cells)) continue;
      if (header != nullptr && rank(row) >= rank(*header)) continue;
      // Among rows, one usual word is no proof.
      const bool among_rows = !stands_out(sample, index) || (header != nullptr && row.line > header->line);
      if (among_rows && std::ranges::count_if(row.cells, is_known) < 2) continue;
      best = &sample;
      header = &row;
    }
  }
  if (header == nullptr) return std::nullopt;
  check_titles(file, {best->rows.data(), header}, *header);
  Dialect dialect{best->dialect.separator, true, is_padded(*header, best->dialect.separator)};
  if (header->cells.size() == 1 && dialect.separator != '\t') dialect.separator = '\n';
  return TableLayout{dialect, header->line, header->cells};
}

const TableRow& first_wide_row(const Sample& sample) {
  const auto found = std::ranges::find_if(sample.rows, is_wide);
  return found == sample.rows.end() ? sample.rows.front() : *found;
}

const TableRow& likeliest_header(std::span<const Sample> samples) {
  const auto parted_rows = [](const Sample& sample) {
    return std::ranges::count_if(sample.rows, [](const TableRow& row) { return row.cells.size() > 1; });
  };
  const Sample& likeliest = *std::ranges::max_element(samples, {}, parted_rows);
  const bool one_column = 3 * parted_rows(likeliest) < 2 * std::ssize(likeliest.rows);
  return one_column ? likeliest.rows.front() : first_wide_row(likeliest);
}

[[noreturn]] void reject_header(const RowFile& file, const TableRow& row) {
  const std::vector<std::string_view> names(row.cells.begin(), row.cells.end());
  reject(
      "{}, line {}: the columns are {}, and no header names text, prompt and completion, messages, source and target, "
      "or two languages; add such a header, or name the columns with --columns, as in `--columns {}`",
      file.path.string(), row.line, quote_all(names), suggest_columns(names));
}

/// Such as "source_text", "Answer" or "Text in German", but no sentence that holds such a word.
bool is_column_name(const std::string& cell) {
  const std::string name = fold_name(cell);
  const bool is_identifier = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
  if (is_identifier && name.find('_') != std::string::npos) return true;
  if (name.find_first_of(".?!") != std::string::npos) return false;
  constexpr std::string_view kGaps = " ()[]-_/:0123456789";
  size_t words = 0;
  size_t usual = 0;
  for (size_t at = name.find_first_not_of(kGaps); at != std::string::npos; ++words) {
    const size_t end = name.find_first_of(kGaps, at);
    const std::string_view word = std::string_view(name).substr(at, end - at);
    usual += is_one_of(word, kHeaderWords) || !language_named(word).empty() ? 1 : 0;
    at = name.find_first_not_of(kGaps, end);
  }
  return usual > 0 && 2 * usual >= words;
}

/// Refuses what would otherwise be trained on as a pair, and might have named the languages the other way round.
void check_unknown_header(const RowFile& file, const Sample& sample) {
  const TableRow& first = first_wide_row(sample);
  if (std::ranges::any_of(first.cells, is_column_name)) reject_header(file, first);
  // No list has every language's words for a header, but labels above sentences are one in any language.
  const std::span<const TableRow> below(&first + 1, sample.rows.data() + sample.rows.size());
  if (first.has_only_labels() && below.size() >= 2 &&
      kRareLabels * std::ranges::count_if(below, &TableRow::has_only_labels) < std::ssize(below)) {
    reject(
        "{}, line {}: {} look like a header that Octavo does not know; replace it with the columns' language codes, "
        "such as en and de, or if it is a pair, put such a header above it",
        file.path.string(), first.line,
        quote_all(std::vector<std::string_view>(first.cells.begin(), first.cells.end())));
  }
  // A title may have two cells too.
  for (size_t index = 1; index < sample.rows.size(); ++index) {
    const TableRow& row = sample.rows[index];
    const bool may_be_header = &sample.rows[index - 1] == &first || stands_out(sample, index);
    if (may_be_header && std::ranges::count_if(row.cells, is_column_name) > 1) reject_header(file, row);
  }
}

Dialect find_two_columns(const RowFile& file, const FieldNames& fields, std::span<const Sample> samples,
                         bool may_lack_tabs) {
  const auto pairs = [](const Sample& sample) {
    return std::ranges::count_if(sample.rows, [](const TableRow& row) { return row.width() == 2 && !row.misquoted; });
  };
  // Sentences have commas and semicolons, but no tabs.
  const auto tabbed = std::ranges::find_if(samples, [](const Sample& sample) {
    return sample.dialect.separator == '\t' && !sample.rows.empty() && sample.rows.front().cells.size() > 1;
  });
  const Sample& best = tabbed != samples.end() ? *tabbed : *std::ranges::max_element(samples, {}, pairs);
  if (best.rows.empty()) return best.dialect;
  if (best.rows.front().cells.size() < 2 || fields.has_renamed() || (tabbed == samples.end() && !may_lack_tabs)) {
    reject_header(file, likeliest_header(samples));
  }
  if (first_wide_row(best).width() > 2) reject_header(file, likeliest_header(samples));
  check_unknown_header(file, best);
  for (const Sample& other : samples) {
    if (tabbed != samples.end() || &other == &best || pairs(other) < pairs(best)) continue;
    reject("{} has two columns whether commas or semicolons part them; start it with a header such as source,target",
           file.path.string());
  }
  return {best.dialect.separator, true, is_padded(first_wide_row(best), best.dialect.separator)};
}

std::array<Sample, 1> sample_of(std::span<const TableRow> rows) {
  rows = rows.first(std::min(rows.size(), kSampleRows));
  return {Sample{{'\t'}, {rows.begin(), rows.end()}}};
}

}  // namespace

bool has_header(const RowFile& file, const FieldNames& fields, std::span<const TableRow> rows) {
  return find_header(file, fields, sample_of(rows)).has_value();
}

TableLayout find_sheet_layout(const RowFile& file, const FieldNames& fields, std::span<const TableRow> rows) {
  std::optional<TableLayout> layout = find_header(file, fields, sample_of(rows));
  return layout ? std::move(*layout) : TableLayout{find_two_columns(file, fields, sample_of(rows), false)};
}

TableLayout find_layout(const RowFile& file, const FieldNames& fields, char usual) {
  const std::optional<char> declared = declared_separator(file);
  const int64_t first_line = declared ? 1 : 0;
  const std::string separators = declared ? std::string{*declared} : usual == '\t' ? "\t,;" : ",;\t";
  std::vector<Sample> samples;
  for (const char separator : separators) samples.push_back(take_sample(file, {separator, true, true}, first_line));
  if (std::ranges::any_of(samples, [](const Sample& sample) { return sample.rows.empty(); })) {
    // Nothing but separators.
    return {std::ranges::min(samples, {}, [](const Sample& sample) { return sample.rows.size(); }).dialect, first_line};
  }
  std::optional<TableLayout> layout = find_header(file, fields, samples);
  if (!layout) layout = {find_two_columns(file, fields, samples, declared || usual != '\t'), first_line};
  if (layout->dialect.separator == '\t') layout->dialect.quoting = quotes_its_cells(file, *layout);
  return *layout;
}

}  // namespace octavo
