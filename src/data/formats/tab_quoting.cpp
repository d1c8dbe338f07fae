// In a file with tabs, "Yes" may be a quoted cell or a quotation. The rest of the file tells which.

#include <algorithm>

#include "data/formats/table_layout.h"

namespace octavo {
namespace {

constexpr int64_t kEnoughEvidence = 200;

class Evidence {
 public:
  explicit Evidence(const TableLayout& layout)
      : columns_(layout.names.empty() ? 2 : layout.names.size()), named_(!layout.names.empty()) {}

  void add(const TableRow& row) {
    const bool first = rows_++ == 0;
    if (row.misquoted || row.has_bare_quote) {
      note(as_text_, row);
    } else if (row.text.find('"') == std::string::npos) {
      all_quoted_ = false;
    } else if (first && named_) {
      as_quoting_ = kEnoughEvidence;
    } else {
      add_well_quoted(row);
    }
  }

  bool is_enough() const { return as_text_ + as_quoting_ >= kEnoughEvidence; }

  bool shows_quoting(const RowFile& file) const {
    if (as_text_ != as_quoting_) return as_quoting_ > as_text_;
    if (as_text_ + either_ == 0) return all_quoted_ && rows_ > 1;
    reject(
        "{}, line {}: the file does not show whether its quotes enclose cells or are text; save it as CSV with "
        "commas, or as JSON Lines",
        file.path.string(), first_line_);
  }

 private:
  void note(int64_t& count, const TableRow& row) {
    ++count;
    if (first_line_ == 0) first_line_ = row.line;
  }

  void add_well_quoted(const TableRow& row) {
    const auto holds = [&](std::string_view bytes) {
      return std::ranges::any_of(row.cells,
                                 [&](const std::string& cell) { return cell.find_first_of(bytes) != cell.npos; });
    };
    if (holds("\"")) return note(as_quoting_, row);
    if (holds("\t\n")) {
      if (!fits_as_text(row.text)) return note(as_quoting_, row);
      return note(row.cells.size() == columns_ ? either_ : as_text_, row);
    }
    // No cell needed its quotes. Some programs quote every cell.
    split_line(row.text, '\t', written_);
    for (const std::string& cell : written_) {
      const bool quoted = cell.starts_with('"');
      if (cell == "\"\"") return note(as_quoting_, row);
      all_quoted_ = all_quoted_ && (quoted || cell.empty());
    }
  }

  /// Whether each line has a cell for each column.
  bool fits_as_text(std::string_view text) {
    split_line(text, '\n', written_);
    return std::ranges::all_of(written_, [&](const std::string& line) {
      return line.empty() || static_cast<size_t>(std::ranges::count(line, '\t')) + 1 == columns_;
    });
  }

  size_t columns_;
  bool named_;
  std::vector<std::string> written_;
  int64_t rows_ = 0;
  int64_t as_text_ = 0;
  int64_t as_quoting_ = 0;
  int64_t either_ = 0;
  int64_t first_line_ = 0;
  bool all_quoted_ = true;
};

}  // namespace

bool quotes_its_cells(const RowFile& file, const TableLayout& layout) {
  Evidence evidence(layout);
  CellReader reader(file, {'\t'});
  const int64_t first_line = layout.header_line + (layout.names.empty() ? 1 : 0);
  for (TableRow row; !evidence.is_enough() && reader.next(row);) {
    if (row.line >= first_line) evidence.add(row);
  }
  return evidence.shows_quoting(file);
}

}  // namespace octavo
