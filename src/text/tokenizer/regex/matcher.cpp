#include "text/tokenizer/regex/matcher.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "core/error.h"

namespace octavo::regex {
namespace {

constexpr uint32_t kMostMemory = 512 << 20;  // for the ways back of one search
constexpr uint32_t kMostStepsOfTest = 2'000;

template <class T>
auto owned(T* pointer, void (*release)(T*)) {
  if (pointer == nullptr) throw std::bad_alloc();
  return std::unique_ptr<T, void (*)(T*)>(pointer, release);
}

PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()); }

/// What one thread needs to match.
struct Workspace {
  Workspace() {
    pcre2_set_match_limit(testing.get(), kMostStepsOfTest);
    pcre2_set_match_limit(searching.get(), UINT32_MAX);
    pcre2_set_heap_limit(searching.get(), kMostMemory >> 10);
    pcre2_set_callout(searching.get(), count, this);
  }

  static int count(pcre2_callout_block* block, void* workspace) {
    Workspace& self = *static_cast<Workspace*>(workspace);
    if (self.start != block->start_match) self.position = self.start = block->start_match;
    const size_t here = block->current_position;
    size_t cost = block->capture_top + std::max(here, self.position) - std::min(here, self.position);
    self.position = here;
    if (block->callout_number == 1) {
      const PCRE2_SIZE* ends = block->offset_vector;
      size_t longest = self.lookbehind;
      for (size_t i = 1; i < block->capture_top; ++i) longest = std::max(longest, ends[2 * i + 1] - ends[2 * i]);
      cost += std::min(longest, block->subject_length);
    }
    self.steps -= static_cast<int64_t>(cost);
    return self.steps < 0 ? PCRE2_ERROR_CALLOUT : 0;
  }

  using Context = decltype(owned(pcre2_match_context_create(nullptr), pcre2_match_context_free));
  Context testing = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  Context searching = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  std::shared_ptr<pcre2_match_data> data = owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(data.get());
  int64_t steps = 0;
  size_t lookbehind = 0;
  size_t start = 0;     ///< of the attempt that was counted last
  size_t position = 0;  ///< of that count
};

Workspace& workspace() {
  thread_local Workspace one;
  return one;
}

}  // namespace

int Program::compile(std::string_view pattern) {
  const auto context = owned(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_compile_extra_options(context.get(), PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(bytes_of(pattern), pattern.size(), PCRE2_UTF | PCRE2_DOTALL | PCRE2_DOLLAR_ENDONLY, &error,
                            &offset, context.get()),
              pcre2_code_free);
  if (!code_) return error;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MAXLOOKBEHIND, &lookbehind_);
  is_native_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;
  return 0;
}

std::optional<Program> Program::try_compile(std::string_view pattern) {
  Program program;
  return program.compile(pattern) == 0 ? std::optional(program) : std::nullopt;
}

Program::Program(std::string_view pattern) {
  if (const int error = compile(pattern)) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(error, message.data(), message.size());
    reject("what PCRE2 cannot take ({})", reinterpret_cast<const char*>(message.data()));
  }
}

std::optional<bool> Program::test(std::string_view text, Ends ends) const {
  const Workspace& space = workspace();
  const uint32_t options = PCRE2_NO_UTF_CHECK | (ends.start ? 0 : PCRE2_NOTBOL) | (ends.end ? 0 : PCRE2_NOTEOL);
  const int result =
      pcre2_match(code_.get(), bytes_of(text), text.size(), 0, options, space.data.get(), space.testing.get());
  return result >= PCRE2_ERROR_NOMATCH ? std::optional(result >= 0) : std::nullopt;
}

std::optional<std::string_view> Matcher::find(const Program& program, std::string_view text, size_t from) {
  Workspace& space = workspace();
  space.steps = steps_;
  space.lookbehind = program.lookbehind_;
  const auto search = [&](pcre2_match_context* context) {
    space.position = space.start = from;
    return (program.is_native_ ? pcre2_jit_match : pcre2_match)(program.code_.get(), bytes_of(text), text.size(), from,
                                                                PCRE2_NO_UTF_CHECK, space.data.get(), context);
  };
  int result = search(space.searching.get());
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) {  // few searches need a large stack, so no thread keeps one
    const auto stack = owned(pcre2_jit_stack_create(1 << 16, kMostMemory, nullptr), pcre2_jit_stack_free);
    const auto context = owned(pcre2_match_context_copy(space.searching.get()), pcre2_match_context_free);
    pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
    result = search(context.get());
  }
  steps_ = result < PCRE2_ERROR_NOMATCH ? -1 : space.steps;
  if (result < 0) return std::nullopt;
  return text.substr(space.range[0], space.range[1] - space.range[0]);
}

}  // namespace octavo::regex
