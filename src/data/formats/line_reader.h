#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "data/files/text_reader.h"

namespace octavo {

/// A position in a text file that knows its line.
class LineReader {
 public:
  /// With `mark_faults`, invalid text is left for check_row_text to find, and so costs only its row.
  LineReader(const std::filesystem::path& path, bool mark_faults, std::string_view encoding = {});

  /// Before any reading: makes carriage returns part of a line.
  void keep_returns() { reader_.keep_returns(); }

  /// Some of the text ahead. Empty at the end.
  std::string_view peek();
  /// Passes so many of the bytes that `peek` gave.
  void skip(size_t bytes);
  /// The rest of the line, without its end. One that is too long for a row is cut, and stays too long.
  bool read_line(std::string& line);

  int64_t line() const { return line_; }
  /// The bytes of text passed so far.
  int64_t offset() const { return offset_; }

 private:
  TextReader reader_;
  std::string block_;
  size_t used_ = 0;
  int64_t line_ = 1;
  int64_t offset_ = 0;
};

/// Keeps no more than it takes to show that `row` is too long.
void append_to_row(std::string& row, std::string_view text);

}  // namespace octavo
