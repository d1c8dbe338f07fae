#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace octavo {

/// Bytes that a template did not write itself, but took from its input.
struct Insertion {
  size_t begin = 0;
  size_t end = 0;
  size_t source = 0;  ///< which part of the input, as its owner numbers them
};

/// Of insertions that are in order, those that share a byte with the range.
std::span<const Insertion> overlapping(std::span<const Insertion> insertions, size_t begin, size_t end);

/// A string that keeps track of its insertions as it is cut and joined. No special token is ever read from them.
class TracedText {
 public:
  TracedText() = default;
  /// A template's own text.
  explicit TracedText(std::string bytes) : bytes_(std::move(bytes)) {}
  /// One insertion.
  TracedText(std::string bytes, size_t source);

  const std::string& bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  /// In order, and none empty.
  std::span<const Insertion> insertions() const { return insertions_; }
  bool is_inserted(size_t begin, size_t end) const { return !overlapping(insertions_, begin, end).empty(); }

  TracedText part(size_t begin, size_t end) const;
  /// `inside` is a view into bytes().
  TracedText part(std::string_view inside) const;

  TracedText& append(std::string_view own);
  TracedText& append(const TracedText& other, size_t begin = 0, size_t end = std::string::npos);

  /// `rewrite(rest, out)` removes a character from the view `rest`, and appends what it becomes to the string `out`.
  template <class Rewrite>
  TracedText rewritten(const Rewrite& rewrite) const {
    TracedText result;
    std::string_view rest = bytes_;
    const auto rewrite_up_to = [&](size_t end) {
      while (size() - rest.size() < end) rewrite(rest, result.bytes_);
      return result.size();
    };
    for (const Insertion& insertion : insertions_) {
      const size_t begin = rewrite_up_to(insertion.begin);
      result.note({begin, rewrite_up_to(insertion.end), insertion.source});
    }
    rewrite_up_to(size());
    return result;
  }

 private:
  void note(const Insertion& insertion);

  std::string bytes_;
  std::vector<Insertion> insertions_;
};

}  // namespace octavo
