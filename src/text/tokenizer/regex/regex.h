#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/regex/matcher.h"

namespace octavo {

/// What may hold a character: a match, or the text between matches.
struct Cover {
  bool match = false;
  bool gap = false;
};

/// A pattern over UTF-8 that PCRE2 matches as Oniguruma does in the `tokenizers` library. Threads may share it.
class Regex {
 public:
  /// An InputError names the construct that is wrong or not supported, and no more.
  explicit Regex(std::string_view pattern);
  /// Matches just this text.
  static Regex of_text(std::string_view text);

  /// Calls `take(begin, end)` for each match in valid UTF-8, empty ones too. An empty text has none. The time is linear
  /// in the text: a pattern that would take longer is an InputError.
  template <class Take>
  void for_each_match(std::string_view text, regex::Matcher& matcher, const Take& take) const {
    if (text.empty()) return;
    allow(text, matcher);
    for (auto match = find(text, std::nullopt, matcher); match; match = find(text, match->end, matcher)) {
      take(match->begin, match->end);
    }
  }

  /// False only if the matches of any text are those of its halves, when it is cut between these two characters. An
  /// empty match at the cut may come or go.
  bool may_join(char32_t left, char32_t right) const;
  /// The same, for any character after it.
  bool may_join(char32_t left) const;
  bool may_match_nothing() const;
  /// For a pattern that never matches nothing, what may hold the character on each side of such a cut.
  Cover cover_before_cut(char32_t character) const;
  Cover cover_after_cut(char32_t character) const;

 private:
  struct Compiled;
  struct Match {
    size_t begin;
    size_t end;
  };

  void allow(std::string_view text, regex::Matcher& matcher) const;
  std::optional<Match> find(std::string_view text, std::optional<size_t> last_end, regex::Matcher& matcher) const;

  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace octavo
