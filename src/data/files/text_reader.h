#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "data/files/text_decoder.h"
#include "io/byte_reader.h"

namespace octavo {

/// Streams a text file as valid UTF-8 with LF line ends and no byte-order mark, however it was saved or compressed.
/// A file that is not text in its encoding is an InputError that names the line.
class TextReader {
 public:
  /// Starts at the character nearest to the byte `offset`. In a compressed file that counts unpacked bytes, all of
  /// which are read. A text with a named encoding (see TextDecoder) can be read only from its start.
  explicit TextReader(const std::filesystem::path& path, int64_t offset = 0, std::string_view encoding = {});

  /// Appends the whole characters of the next 64 KiB of the file. False if there were no more.
  bool read(std::string& text);

  /// As those of TextDecoder.
  void mark_faults() { decoder_.mark_faults(); }
  void keep_returns() { decoder_.keep_returns(); }

 private:
  std::string read_longest_character();
  [[noreturn]] void refuse() const;

  ByteReader file_;
  TextDecoder decoder_;
  bool from_start_ = true;
  bool at_end_ = false;
};

}  // namespace octavo
