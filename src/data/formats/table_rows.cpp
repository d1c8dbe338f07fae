// CSV, TSV and the sheets of a workbook.

#include <algorithm>
#include <functional>
#include <set>
#include <span>
#include <utility>

#include "core/log.h"
#include "data/formats/names.h"
#include "data/formats/table_layout.h"
#include "data/formats/workbook.h"

namespace octavo {
namespace {

std::string_view without_mark(std::string_view cell) {
  constexpr std::string_view kMark = "\ufeff";
  return cell.starts_with(kMark) ? cell.substr(kMark.size()) : cell;
}

class TableRows final : public RecordSource {
 public:
  TableRows(std::string name, FieldNames fields, TableLayout layout, std::function<bool(TableRow&)> read)
      : name_(std::move(name)), fields_(std::move(fields)), layout_(std::move(layout)), read_(std::move(read)) {
    use_names(layout_.names.empty() ? std::vector<std::string>{"source", "target"} : layout_.names);
  }

  bool next(Value& record) override {
    do {
      if (!read_(row_)) return false;
    } while (row_.line <= layout_.header_line || passes_header());
    check_row();
    record.kind = Value::Kind::object;
    record.items.clear();
    for (size_t column = 0; column < width_; ++column) {
      const std::string& name = names_[column];
      if (!trim(name).empty()) record.items.push_back({Value::Kind::cell, name, std::move(row_.cells[column])});
    }
    return true;
  }

  std::string place() const override { return fmt::format("{}, line {}", name_, row_.line); }

 private:
  void use_names(std::vector<std::string> names) {
    names_ = std::move(names);
    width_ = TableRow{.cells = names_}.width();
    last_is_needed_ = fields_.is_known(names_[width_ - 1]);
    first_count_ = 0;
  }

  std::set<std::string> meanings_of(std::span<const std::string> cells) const {
    std::set<std::string> meanings;
    for (const std::string& cell : cells) meanings.insert(fields_.meaning_of(cell));
    meanings.erase("");
    return meanings;
  }

  /// Where files were joined, a header comes again, perhaps with a byte-order mark or its columns in another order.
  bool passes_header() {
    const bool follows_labels = std::exchange(has_labels_, row_.has_only_labels());
    const auto is_repeated = [](std::string_view cell, std::string_view name) {
      return trim(without_mark(cell)) == trim(name);
    };
    if (!layout_.names.empty() && std::ranges::equal(row_.cells, names_, is_repeated)) return true;
    if (!has_labels_) return false;
    std::vector<std::string> cells = row_.cells;
    cells.front() = std::string(without_mark(cells.front()));
    const std::set<std::string> meanings = meanings_of(cells);
    if (meanings.size() < 2 || !fields_.is_header(cells)) return false;
    const auto is_known = [&](const std::string& cell) { return fields_.is_known(cell); };
    const bool has_twins = std::ranges::count_if(cells, is_known) > std::ssize(meanings);  // as German and Deutsch
    // Two codes may also be values, in columns that are not read.
    if (meanings == meanings_of(names_) && !has_twins && has_name_in_read_column(cells)) {
      use_names(std::move(cells));
      return true;
    }
    const auto is_name = [&](const std::string& cell) {
      return trim(cell).empty() || fields_.is_known(cell) || std::ranges::find(names_, cell) != names_.end();
    };
    if (cells.size() == names_.size() && (has_twins || !std::ranges::all_of(cells, is_name))) return false;
    if (follows_labels && !shares_a_name(meanings)) return false;  // in a glossary, "it,es" is a pair
    reject(
        "{}: {} look like the header of another table; give the rows from there a file of their own, or remove the "
        "line",
        place(), quote_all(std::vector<std::string_view>(cells.begin(), cells.end())));
  }

  bool has_name_in_read_column(std::span<const std::string> cells) const {
    for (size_t column = 0; column < std::min(cells.size(), names_.size()); ++column) {
      if (fields_.is_known(names_[column]) && fields_.is_known(cells[column])) return true;
    }
    return cells.size() != names_.size();
  }

  bool shares_a_name(const std::set<std::string>& meanings) const {
    return std::ranges::any_of(meanings_of(names_), [&](const std::string& one) { return meanings.contains(one); });
  }

  void check_row() {
    check_row_text(row_.text);
    if (row_.misquoted) {
      reject_row(
          "a cell opens with a quote that does not close at the cell's end; close it, and double any quote inside");
    }
    const size_t count = row_.cells.size();
    if (count > kMaxRowValues) reject_row("the row has more than {} cells; split it", format_count(kMaxRowValues));
    if (first_count_ == 0) first_count_ = count;
    // An empty cell too many may be that of an unused last column, pushed out by a separator in the text.
    const bool may_be_shifted = count > names_.size() && count != first_count_ && !last_is_needed_;
    const bool fits = count == names_.size() || (count >= width_ && row_.width() <= width_ && !may_be_shifted);
    if (fits) return;
    reject_row("the row has {} where the table has {}; {}", format_count(static_cast<int64_t>(count), "cell"),
               format_count(static_cast<int64_t>(width_), "named column"),
               count < width_ ? "add what is missing, or put a cell that spans lines in quotes"
                              : "put a cell that holds the separator in quotes, or name the column");
  }

  std::string name_;
  FieldNames fields_;
  TableLayout layout_;
  std::function<bool(TableRow&)> read_;
  std::vector<std::string> names_;
  size_t width_ = 0;  ///< up to the last column with a name
  TableRow row_;
  size_t first_count_ = 0;
  bool last_is_needed_ = false;
  bool has_labels_ = true;  ///< the last row
};

std::unique_ptr<RecordSource> open_table(const RowFile& file, const FieldNames& fields, char usual) {
  TableLayout layout = find_layout(file, fields, usual);
  const auto reader = std::make_shared<CellReader>(file, layout.dialect);
  return std::make_unique<TableRows>(file.path, fields, std::move(layout),
                                     [reader](TableRow& row) { return reader->next(row); });
}

/// Each sheet is a table of its own.
class WorkbookRows final : public RecordSource {
 public:
  WorkbookRows(const RowFile& file, const FieldNames& fields) : sheets_(read_workbook(file.path)) {
    const auto named = [&](const Sheet& sheet) {
      return RowFile{fmt::format("{}, sheet {}", file.path.string(), quote(sheet.name))};
    };
    const auto is_headed = [&](const Sheet& sheet) { return has_header(named(sheet), fields, sheet.rows); };
    const bool has_headers = std::ranges::any_of(sheets_, is_headed);
    for (Sheet& sheet : sheets_) {
      const std::string name = named(sheet).path;
      if (sheets_.size() > 1 && !is_headed(sheet)) {
        if (sheet.rows.front().cells.size() == 1) continue;  // notes
        if (has_headers) reject("{} has no header, as the others have; give it one, or hide or delete the sheet", name);
      }
      const auto read = [&rows = sheet.rows, next = size_t{0}](TableRow& row) mutable {
        if (next == rows.size()) return false;
        row = std::move(rows[next++]);
        return true;
      };
      tables_.push_back(
          std::make_unique<TableRows>(name, fields, find_sheet_layout(named(sheet), fields, sheet.rows), read));
    }
  }

  bool next(Value& record) override {
    while (current_ < tables_.size() && !tables_[current_]->next(record)) ++current_;
    return current_ < tables_.size();
  }

  std::string place() const override { return current_ < tables_.size() ? tables_[current_]->place() : ""; }

 private:
  std::vector<Sheet> sheets_;
  std::vector<std::unique_ptr<TableRows>> tables_;
  size_t current_ = 0;
};

}  // namespace

std::unique_ptr<RecordSource> open_workbook(const RowFile& file, const FieldNames& fields) {
  return std::make_unique<WorkbookRows>(file, fields);
}

std::unique_ptr<RecordSource> open_csv(const RowFile& file, const FieldNames& fields) {
  return open_table(file, fields, ',');
}

std::unique_ptr<RecordSource> open_tsv(const RowFile& file, const FieldNames& fields) {
  return open_table(file, fields, '\t');
}

}  // namespace octavo
