#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "text/tokenizer/regex/matcher.h"
#include "text/traced_text.h"

namespace octavo {

/// A part of a text on its way through a pipeline.
struct Stretch {
  std::string_view text;
  size_t head = 0;         ///< how many of its bytes stem from the first character of the whole text
  bool after_cut = false;  ///< its start lies in an earlier call's text

  Stretch part(size_t begin, size_t end) const {
    return {{text.data() + begin, end - begin}, head > begin ? head - begin : 0, after_cut && begin == 0};
  }
};

/// What one text may cost, so that no tokenizer.json makes time or memory grow faster than the text.
struct TextAllowance {
  void add_text(std::string_view text) { growth += kMostGrowth * std::ssize(text); }

  static constexpr int64_t kMostGrowth = 64;

  regex::Matcher matcher;
  int64_t growth = 1 << 16;  ///< the bytes that edits may still add
};

/// Changes a stretch from left to right, and moves its landmarks along. It copies nothing until the first change.
class Editor {
 public:
  /// `literal` are ranges of the stretch, in order. They grow over any change that they touch.
  Editor(const Stretch& stretch, std::span<Insertion> literal, TextAllowance& allowance)
      : stretch_(stretch), literal_(literal), allowance_(allowance), head_(stretch.head) {}

  const Stretch& stretch() const { return stretch_; }
  regex::Matcher& matcher() { return allowance_.matcher; }

  /// As in the library, `content` stems from the last character that it replaces, or else from the one before it.
  void replace(size_t begin, size_t end, std::string_view content);
  /// The same, but it stems from the first.
  void respell(size_t begin, size_t end, std::string_view content);

  /// The result is the stretch itself, or lies in `storage`, where the stretch may lie too.
  Stretch finish(std::string& storage);

 private:
  void keep_until(size_t end);
  size_t& landmark() { return moved_ % 2 == 0 ? literal_[moved_ / 2].begin : literal_[moved_ / 2].end; }
  bool has_landmark_before(size_t end) { return moved_ < 2 * literal_.size() && landmark() < end; }

  Stretch stretch_;
  std::span<Insertion> literal_;
  TextAllowance& allowance_;
  std::string result_;
  size_t head_;       ///< in the result
  size_t done_ = 0;   ///< bytes of the stretch
  size_t moved_ = 0;  ///< ends of the literal ranges
  bool changed_ = false;
};

}  // namespace octavo
