#pragma once

// Text with inline codes: all in it that is not language, such as tags and placeholders.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace octavo::content {

/// Bytes that are copied, with slots for the translations of passages.
struct Frame {
  struct Slot {
    size_t offset = 0;
    size_t passage = 0;

    bool operator==(const Slot&) const = default;
  };

  std::string bytes;
  std::vector<Slot> slots;

  static Frame of(std::string_view bytes) { return {std::string(bytes)}; }
  void insert(size_t passage) { slots.push_back({bytes.size(), passage}); }
  void append(const Frame& other);
  bool operator==(const Frame&) const = default;
};

struct Code {
  /// Each is the character that stands for it in a passage's text.
  enum class Kind : char16_t {
    space = u'\u1680',  ///< takes the place of a space, as a line break does
    open = u'\ufff9',
    mark = u'\ufffa',  ///< takes no room, as a comment does
    close = u'\ufffb',
    atom = u'\ufffc',  ///< takes the place of a word
  };

  Kind kind = Kind::atom;
  Frame frame;
  bool is_text = false;  ///< it was found within the text, and is written as text is
  int32_t style = -1;    ///< for the format's own use

  bool operator==(const Code&) const = default;
};

/// Each of the kinds' characters has so many bytes.
constexpr size_t kMarkerBytes = 3;

/// The offset of the first character from `from` on that stands for a code, or the text's size.
size_t find_marker(std::string_view text, size_t from = 0);

/// Its opening and closing codes nest properly, though some may have their partners in other passages.
struct Passage {
  std::string text;
  std::vector<Code> codes;

  void add_text(std::string_view more);
  void add_code(Code code);
  void add_code(Code::Kind kind, std::string_view bytes) { add_code({kind, Frame::of(bytes)}); }
  void append(const Passage& other);

  /// In order. No text is empty.
  template <class OnText, class OnCode>
  void visit(const OnText& on_text, const OnCode& on_code) const {
    size_t at = 0;
    for (const Code& code : codes) {
      const size_t marker = find_marker(text, at);
      if (marker > at) on_text(std::string_view(text).substr(at, marker - at));
      on_code(code);
      at = marker + kMarkerBytes;
    }
    if (at < text.size()) on_text(std::string_view(text).substr(at));
  }

  /// As a reader would see it: with the codes that are text, and without the others.
  std::string plain() const;
  /// With no `space` code that would leave a line empty.
  Passage without_empty_lines() const;
  bool operator==(const Passage&) const = default;
};

/// Whether it has a letter, and so anything to translate.
bool has_words(std::string_view text);

}  // namespace octavo::content
