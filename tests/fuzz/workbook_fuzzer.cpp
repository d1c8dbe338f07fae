// The input is a sheet's XML, and after any byte 1 that of the shared strings. A zip's checksums would stop all else.

#include <algorithm>

#include "data/rows.h"
#include "fuzz/fuzz_target.h"
#include "io/file.h"
#include "io/zip.h"
#include "support/temp_dir.h"
#include "text/characters.h"

namespace octavo::testing {

void fuzz(std::string_view input) {
  static const TempDir folder;
  static const ZipArchive workbook(read_file(OCTAVO_WORKBOOK));
  std::map<size_t, std::string> parts;
  for (const char* name : {"xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"})
    parts[std::ranges::find(workbook.names(), name) - workbook.names().begin()] = take_until(input, '\1');
  const std::filesystem::path path = folder.path() / "a.xlsx";
  std::filesystem::remove(path);  // emptying a file would wait for the disk
  FileWriter(path).write(workbook.with_entries(parts));
  const auto reader = RowReader::open(path, {.from = "en", .to = "de", .skip_bad_rows = true});
  while (reader->next()) reader->place();
}

}  // namespace octavo::testing
