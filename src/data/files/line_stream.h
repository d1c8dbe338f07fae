#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "data/files/text_decoder.h"

namespace octavo {

/// The lines of a text that may still be coming, from a terminal or a pipe. It takes what TextReader does, unless that
/// is compressed. Lines are counted by LF, so a stray CR stays in its line, unless the text has only CRs.
class LineStream {
 public:
  /// Does not own the descriptor.
  LineStream(int descriptor, std::string name, std::string_view encoding = {});

  /// The next line, without its end. Nothing at the end of the text, or if the line has not come and `waits` is false.
  /// A line that is not text or is too long is an InputError, once all before it have been given.
  std::optional<std::string> next(bool waits);
  bool at_end() const { return at_end_ && used_ == text_.size() && decoder_.fault().empty(); }

  /// "standard input, line 12"
  std::string place(int64_t line) const;
  /// How much of a file the lines so far are, from 0 to 1. Nothing for a pipe or a terminal.
  std::optional<double> share() const;

 private:
  bool read(bool waits);
  std::string take(size_t end);

  int descriptor_;
  std::string name_;
  TextDecoder decoder_;
  std::string text_;
  size_t used_ = 0;       ///< of `text_`
  size_t searched_ = 0;   ///< likewise
  char line_end_ = '\0';  ///< once it is known
  bool at_end_ = false;
  int64_t lines_ = 0;
  int64_t file_bytes_ = 0;
  int64_t read_bytes_ = 0;
  int64_t decoded_bytes_ = 0;
};

/// All the lines of a file, counted in the same way. It may be compressed.
std::vector<std::string> read_lines(const std::filesystem::path& path, std::string_view encoding = {});

}  // namespace octavo
