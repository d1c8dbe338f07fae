#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace octavo {

/// Turns a text's bytes, as they come, into valid UTF-8 with LF line ends and no byte-order mark.
class TextDecoder {
 public:
  static constexpr size_t kLongestCharacter = 4;

  struct Encoding {
    std::string_view mark;
    std::string_view name;
    size_t unit_bytes;
    bool big_endian;
  };

  void add(std::string_view bytes, bool at_end);
  /// Appends the whole characters that have come, up to any fault.
  void decode(std::string& text);

  /// Why the text cannot be decoded any further, and the remedy. Empty if it can.
  const std::string& fault() const { return fault_; }
  /// Of what comes next.
  int64_t line() const { return line_; }

  /// Once kLongestCharacter bytes, or all, have come.
  const Encoding& encoding() const { return *encoding_; }
  /// Forgets the bytes so far, for these from elsewhere in the text. They may start inside a character.
  void restart(std::string_view bytes);

  /// From now on invalid UTF-8 becomes NUL bytes and those are let through, for a caller that drops their lines.
  void mark_faults() { marks_faults_ = true; }
  /// From now on carriage returns stay as they are, and only LF counts as a line's end.
  void keep_returns() { keeps_returns_ = true; }

 private:
  void find_encoding();
  char32_t unit_at(size_t at) const;
  /// Move the whole characters at the front of `raw_` to `text`.
  void decode_utf8(std::string& text);
  void decode_marking_faults(std::string& text);
  void decode_wide(std::string& text);
  void normalize(std::string& text, size_t from);

  const Encoding* encoding_ = nullptr;
  std::string raw_;  ///< not yet decoded
  std::string fault_;
  int64_t line_ = 1;
  bool marks_faults_ = false;
  bool keeps_returns_ = false;
  bool at_end_ = false;
  bool after_return_ = false;
};

}  // namespace octavo
