#include "text/chat/completion.h"

#include <algorithm>

#include "core/error.h"

namespace octavo {
namespace {

bool starts_with(std::span<const int32_t> ids, std::span<const int32_t> prefix) {
  return ids.size() >= prefix.size() && std::ranges::equal(ids.first(prefix.size()), prefix);
}

}  // namespace

int32_t required_end_token(const Tokenizer& tokenizer) {
  if (const std::optional<int32_t> token = tokenizer.end_token()) return *token;
  reject("the tokenizer has no token to end an example with; name one as eos_token in its tokenizer_config.json");
}

std::vector<int32_t> encode_prompt(const Tokenizer& tokenizer, std::string_view prompt) {
  const std::vector<int32_t> opening = tokenizer.encode("");
  std::vector<int32_t> ids = tokenizer.encode(prompt, {.add_begin = false});
  if (!starts_with(ids, opening)) ids.insert(ids.begin(), opening.begin(), opening.end());
  return ids;
}

std::vector<int32_t> encode_answer(const Tokenizer& tokenizer, std::string_view prompt, std::string_view answer,
                                   bool match_special) {
  const EncodeOptions options{.match_special = match_special, .add_begin = false};
  const std::vector<int32_t> own = tokenizer.encode(prompt, options);
  const std::vector<int32_t> whole = tokenizer.encode(std::string(prompt).append(answer), options);
  if (starts_with(whole, own)) return {whole.begin() + std::ssize(own), whole.end()};
  return tokenizer.encode(answer, {.match_special = match_special, .after_cut = true});
}

MarkedIds join_answer(std::vector<int32_t> prompt, std::span<const int32_t> answer, int32_t end_token) {
  MarkedIds marked{std::move(prompt)};
  marked.is_answer.resize(marked.ids.size(), false);
  marked.ids.insert(marked.ids.end(), answer.begin(), answer.end());
  marked.ids.push_back(end_token);
  marked.is_answer.resize(marked.ids.size(), true);
  return marked;
}

MarkedIds encode_completion(const Tokenizer& tokenizer, std::string_view prompt, std::string_view completion,
                            std::optional<int32_t> end_of_turn) {
  const int32_t end_token = required_end_token(tokenizer);
  std::vector<int32_t> ids = encode_prompt(tokenizer, prompt);
  if (ids.empty()) ids.push_back(end_token);  // where generation starts from, too
  const std::vector<int32_t> answer = encode_answer(tokenizer, prompt, completion, true);
  const auto last = std::find_if(answer.rbegin(), answer.rend(), [&](int32_t id) {
    return tokenizer.token_text(id).find_first_not_of(" \t\r\n") != std::string::npos;
  });
  if (last == answer.rend() || (*last != end_token && *last != end_of_turn)) {
    return join_answer(std::move(ids), answer, end_token);
  }
  return join_answer(std::move(ids), {answer.begin(), last.base() - 1}, *last);
}

}  // namespace octavo
