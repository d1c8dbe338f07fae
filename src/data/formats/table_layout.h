#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/formats/cell_reader.h"

namespace octavo {

struct TableLayout {
  Dialect dialect;
  int64_t header_line = 0;         ///< the rows are below it; without a header, that of `sep=` or 0
  std::vector<std::string> names;  ///< the header's cells; none for two unnamed columns
};

/// Finds the separator and the header in a table's first rows. `usual` is the separator that its suffix stands for.
/// Where the file leaves a doubt, that is an InputError.
TableLayout find_layout(const RowFile& file, const FieldNames& fields, char usual);

/// The same for a sheet's rows, whose file is named with the sheet.
TableLayout find_sheet_layout(const RowFile& file, const FieldNames& fields, std::span<const TableRow> rows);
/// Whether it starts with a header that names fields.
bool has_header(const RowFile& file, const FieldNames& fields, std::span<const TableRow> rows);

/// Whether a table with tabs quotes its cells as spreadsheets do, or has quotes as text, as scripts write it.
bool quotes_its_cells(const RowFile& file, const TableLayout& layout);

}  // namespace octavo
