#pragma once

#include <iconv.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace octavo {

/// Turns a text's bytes, as they come, into valid UTF-8 with LF line ends and no byte-order mark. They are in the
/// encoding that such a mark declares, or else in the one that is named.
class TextDecoder {
 public:
  static constexpr size_t kLongestCharacter = 4;

  /// Takes any name that iconv knows, and refuses others. None stands for UTF-8.
  explicit TextDecoder(std::string_view encoding = {});

  void add(std::string_view bytes, bool at_end);
  /// Appends the whole characters that have come, up to any fault.
  void decode(std::string& text);

  /// Why the text cannot be decoded any further, and the remedy. Empty if it can.
  const std::string& fault() const { return fault_; }
  /// Of what comes next.
  int64_t line() const { return line_; }

  /// Once kLongestCharacter bytes, or all, have come: the bytes of the mark, and of a code unit of its encoding.
  size_t mark_bytes() const { return mark_bytes_; }
  size_t unit_bytes() const { return unit_bytes_; }
  /// Forgets the bytes so far, for these from elsewhere in a Unicode text. They may start inside a character.
  void restart(std::string_view bytes);

  /// From now on invalid UTF-8 becomes NUL bytes and those are let through, for a caller that drops their lines.
  void mark_faults() { marks_faults_ = true; }
  /// From now on carriage returns stay as they are, and only LF counts as a line's end.
  void keep_returns() { keeps_returns_ = true; }

 private:
  enum class Stop : uint8_t { none, incomplete, invalid };

  void open(std::string_view encoding);
  void read_mark();
  /// Moves the whole characters at the front of `bytes` to `text`, and says why it went no further.
  Stop convert(std::string_view& bytes, std::string& text);
  void normalize(std::string& text, size_t from);

  std::string encoding_;
  std::unique_ptr<void, int (*)(iconv_t)> converter_{nullptr, iconv_close};  ///< null for UTF-8
  std::string raw_;                                                          ///< not yet decoded
  std::string fault_;
  int64_t line_ = 1;
  size_t mark_bytes_ = 0;
  size_t unit_bytes_ = 1;
  bool has_begun_ = false;
  bool may_be_inside_character_ = false;
  bool marks_faults_ = false;
  bool keeps_returns_ = false;
  bool at_end_ = false;
  bool after_return_ = false;
};

/// A whole text, with its line ends as they are. `name` is for the message about a fault.
std::string decode_text(std::string_view bytes, std::string_view encoding, std::string_view name);

}  // namespace octavo
