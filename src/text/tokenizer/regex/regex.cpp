#include "text/tokenizer/regex/regex.h"

#include <algorithm>

#include "core/error.h"
#include "text/characters.h"
#include "text/tokenizer/regex/translation.h"
#include "text/utf8.h"

namespace octavo {

struct Regex::Compiled {
  Compiled(std::string_view text, const regex::Translation& translation)
      : pattern(text),
        program(translation.exact),
        loose(regex::Program::try_compile(translation.loose)),
        sure(regex::Program::try_compile(translation.sure)),
        may_be_empty(translation.may_be_empty) {}

  bool may_read(std::string_view run, regex::Program::Ends ends = {}) const {
    return !loose || loose->test(run, ends) != false;
  }

  Cover cover(char32_t character, regex::Program::Ends ends) const {
    const std::string text = to_utf8(character);
    return {.match = may_read(text, ends), .gap = !sure || sure->test(text) != true};
  }

  std::string pattern;
  regex::Program program;
  std::optional<regex::Program> loose;  ///< none if it is too large
  std::optional<regex::Program> sure;
  bool may_be_empty;
};

Regex::Regex(std::string_view pattern)
    : compiled_(std::make_shared<const Compiled>(pattern, regex::translate(pattern))) {}

Regex Regex::of_text(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (is_one_of(static_cast<uint8_t>(byte), U"\\^$.|?*+()[{")) pattern += '\\';
    pattern += byte;
  }
  return Regex(pattern);
}

void Regex::allow(std::string_view text, regex::Matcher& matcher) const {
  constexpr int64_t kMostStepsPerByte = 1024;
  const int64_t steps_per_byte = std::min(kMostStepsPerByte, 64 + std::ssize(compiled_->pattern));
  matcher.allow((std::ssize(text) + 1) * steps_per_byte);
}

std::optional<Regex::Match> Regex::find(std::string_view text, std::optional<size_t> last_end,
                                        regex::Matcher& matcher) const {
  const size_t from = last_end.value_or(0);
  if (last_end == text.size()) return std::nullopt;
  std::optional<std::string_view> match = matcher.find(compiled_->program, text, from);
  // No empty match touches the match before it.
  if (last_end && match && match->empty() && match->data() == text.data() + from) {
    const char* next = match->data();
    next_character(next);
    match = matcher.find(compiled_->program, text, next - text.data());
  }
  if (matcher.is_exhausted()) {
    reject(
        "the tokenizer's pattern `{}` takes too long on this text, as it goes back over it again and again; mend the "
        "pattern in tokenizer.json, or break up the text's long runs",
        compiled_->pattern);
  }
  if (!match) return std::nullopt;
  const auto begin = static_cast<size_t>(match->data() - text.data());
  return Match{begin, begin + match->size()};
}

bool Regex::may_join(char32_t left, char32_t right) const {
  return compiled_->may_read(to_utf8(left) + to_utf8(right));
}

bool Regex::may_join(char32_t left) const { return compiled_->may_read(to_utf8(left) + ".."); }

bool Regex::may_match_nothing() const { return compiled_->may_be_empty; }

Cover Regex::cover_before_cut(char32_t character) const { return compiled_->cover(character, {.end = false}); }

Cover Regex::cover_after_cut(char32_t character) const { return compiled_->cover(character, {.start = false}); }

}  // namespace octavo
