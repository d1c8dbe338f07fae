#pragma once

#include <csv.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/line_reader.h"
#include "data/formats/sources.h"

namespace octavo {

struct Dialect {
  char separator = ',';  ///< '\n' for a table of one column
  bool quoting = true;   ///< else quotes are text
  bool padded = false;   ///< spaces around a separator are no part of a cell
};

struct TableRow {
  int64_t line = 0;
  std::string text;  ///< as in the file
  std::vector<std::string> cells;
  /// A quoted cell never ends, or text follows it. The row is then its first line, cut at every separator.
  bool misquoted = false;
  bool has_bare_quote = false;  ///< in a cell that does not start with one

  /// The cells up to the last that is not blank.
  size_t width() const;
  /// Whether each cell is a few words with no full stop, as in a header or a glossary.
  bool has_only_labels() const;
};

/// Cuts a table into rows of cells, and passes over those that are blank.
class CellReader {
 public:
  CellReader(const RowFile& file, Dialect dialect);
  ~CellReader();
  CellReader(const CellReader&) = delete;
  CellReader& operator=(const CellReader&) = delete;

  bool next(TableRow& row);

 private:
  bool read_line(std::string& line);
  /// These return false if the row is misquoted.
  bool parse_quoted(TableRow& row);
  bool feed(std::string_view text, TableRow& row);

  LineReader lines_;
  Dialect dialect_;
  csv_parser parser_{};
  std::string returned_;  ///< lines that a misquoted row ran into, to be read again
  size_t returned_at_ = 0;
  int64_t line_ = 0;
};

/// Cuts a line at every separator.
void split_line(std::string_view line, char separator, std::vector<std::string>& cells);

}  // namespace octavo
