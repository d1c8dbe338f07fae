#pragma once

#include "infer/output_text.h"
#include "serve/answer.h"
#include "serve/openai/logprobs.h"
#include "serve/openai/openai_request.h"

namespace octavo::serve {

/// One of an answer's `choices`.
struct Completion {
  OutputText output;
  std::optional<Logprobs> logprobs;
  std::string unsent;  ///< text, which with `echo` starts as the prompt's
  std::string unsent_reasoning;
  std::string unsent_calls;  ///< the inside of a list
  int64_t calls = 0;
  std::string last_call_id;
  std::string_view finish_reason = "null";
  bool has_begun = false;
  int64_t cached_tokens = 0;
};

/// The answer of either completion route, whole or as a stream.
class CompletionAnswer : public Answer {
 public:
  CompletionAnswer(CompletionOptions options, std::string_view model, std::vector<Completion> choices,
                   int64_t prompt_tokens);

  void start(Exchange& exchange) override;
  bool add(Exchange& exchange, size_t index, Update update) override;
  void finish(Exchange& exchange) override;

 private:
  /// The JSON of what is new in the choice.
  std::string take_choice(size_t index);
  std::string take_message(Completion& choice) const;
  std::string usage() const;

  CompletionOptions options_;
  std::string opening_;  ///< of the answer or of each chunk, up to the first choice
  std::vector<Completion> choices_;
  int64_t prompt_tokens_;
  int64_t output_tokens_ = 0;
};

}  // namespace octavo::serve
