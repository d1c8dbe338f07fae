#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

struct pcre2_real_code_8;

namespace octavo::regex {

/// A pattern in PCRE2's syntax over valid UTF-8, compiled to machine code where that is possible. Its `.` takes any
/// character, and its `^` and `$` are the ends of the text.
class Program {
 public:
  /// None if PCRE2 refuses the pattern.
  static std::optional<Program> try_compile(std::string_view pattern);
  explicit Program(std::string_view pattern);

  struct Ends {
    bool start = true;  ///< whether `^` holds
    bool end = true;    ///< and `$`
  };
  /// Whether it matches in a text of a few characters. None if that takes long to tell.
  std::optional<bool> test(std::string_view text, Ends ends = {true, true}) const;

 private:
  friend class Matcher;
  Program() = default;
  /// Returns PCRE2's error code, or zero.
  int compile(std::string_view pattern);

  std::shared_ptr<pcre2_real_code_8> code_;
  uint32_t lookbehind_ = 0;  ///< the longest
  bool is_native_ = false;
};

// PCRE2's own limit starts anew at each position and overlooks scans, so it cannot stop a quadratic search. These
// callouts count in its place.

/// Counts a step, and one for each byte between here and the last count.
constexpr std::string_view kCount = "(?C)";
/// Also counts the longest capture and the longest lookbehind, for what is about to read one.
constexpr std::string_view kCountAhead = "(?C1)";

/// Searches with an allowance of steps.
class Matcher {
 public:
  void allow(int64_t steps) { steps_ += steps; }
  /// Whether a search ran out of steps or memory.
  bool is_exhausted() const { return steps_ < 0; }

  /// The first match at `from` or after it, as a part of `text`.
  std::optional<std::string_view> find(const Program& program, std::string_view text, size_t from);

 private:
  /// A start for short texts, on which even a quadratic search is quick.
  int64_t steps_ = int64_t{1} << 25;
};

}  // namespace octavo::regex
