#pragma once

// The formats. Those that hold more than rows ask `fields` where the rows begin.

#include <filesystem>
#include <memory>

#include "data/formats/fields.h"
#include "data/formats/record.h"
#include "translate/translation.h"

namespace octavo {

struct RowFile {
  std::filesystem::path path;
  bool skip_bad_rows;
  std::string encoding;
  std::string from;  ///< the user's languages, for a format that may not name both
  std::string to;
};

std::unique_ptr<RecordSource> open_json(const RowFile& file, const FieldNames& fields);
std::unique_ptr<RecordSource> open_json_lines(const RowFile& file, const FieldNames& fields);
std::unique_ptr<RecordSource> open_csv(const RowFile& file, const FieldNames& fields);
std::unique_ptr<RecordSource> open_tsv(const RowFile& file, const FieldNames& fields);
std::unique_ptr<RecordSource> open_tmx(const RowFile& file, const FieldNames& fields);
std::unique_ptr<RecordSource> open_xliff(const RowFile& file, const FieldNames& fields);
std::unique_ptr<RecordSource> open_po(const RowFile& file, const FieldNames& fields);
std::unique_ptr<RecordSource> open_workbook(const RowFile& file, const FieldNames& fields);
std::unique_ptr<RecordSource> open_parquet(const RowFile& file, const FieldNames& fields);

/// The record of a translation. Where the file does not name both languages, the user's fill in.
Value bilingual_record(const RowFile& file, LanguagePair languages, std::string source, std::string target);

/// For a file whose name does not say so: whether it has a table's header or, where `wants_pairs`, tabs in each line.
bool starts_as_table(const RowFile& file, const FieldNames& fields, bool wants_pairs);

/// Gives records of `source` and `target`, or of the first alone if the second has no path.
std::unique_ptr<RecordSource> open_parallel_text(const RowFile& source, const RowFile& target);

}  // namespace octavo
