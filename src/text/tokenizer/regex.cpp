#include "text/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <new>
#include <string>

#include "core/error.h"

namespace octavo {
namespace {

std::string describe(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// What one thread needs to match.
struct Matcher {
  Matcher() {
    if (!data || !context) throw std::bad_alloc();
    // The default limit would end the search in a run of some millions of spaces.
    pcre2_set_match_limit(context.get(), UINT32_MAX);
  }

  std::shared_ptr<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::shared_ptr<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Regex::Regex(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF | PCRE2_UCP, &error,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_) fail("cannot compile the pattern {}: {} at offset {}", pattern, describe(error), offset);
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // where this fails, the interpreter runs
}

std::optional<std::string_view> Regex::find(std::string_view text) const {
  thread_local const Matcher matcher;
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                 PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, matcher.data.get(), matcher.context.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) fail("cannot split the text into words: {}", describe(result));
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(matcher.data.get());
  return text.substr(range[0], range[1] - range[0]);
}

}  // namespace octavo
