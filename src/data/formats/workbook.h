#pragma once

#include <filesystem>

#include "data/formats/cell_reader.h"

namespace octavo {

struct Sheet {
  std::string name;
  std::vector<TableRow> rows;  ///< that are not blank, all as wide as the widest, less the columns that are empty
};

/// The visible sheets of an XLSX file that have any text. A formula counts as the value that was saved with it.
std::vector<Sheet> read_workbook(const std::filesystem::path& path);

}  // namespace octavo
