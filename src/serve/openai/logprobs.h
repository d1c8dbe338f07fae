#pragma once

#include "infer/schedule/request.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::serve {

/// A token as a JSON string. A part of a character is spelled as OpenAI does: bytes:\xe2\x82
std::string spelling(std::string_view bytes);

/// Gathers the `logprobs` object of one choice, in the form of chats or of plain completions.
class Logprobs {
 public:
  /// For an answer in a chat.
  explicit Logprobs(const Tokenizer& tokenizer) : tokenizer_(&tokenizer), decoder_(tokenizer), is_chat_(true) {}
  /// For a completion of the prompt with this text. With `echo`, the prompt's tokens come first.
  Logprobs(const Tokenizer& tokenizer, std::span<const int32_t> prompt, std::string_view text, bool echo);

  void add(const Update& update);
  /// The JSON of all that was added since the last call.
  std::string take();

 private:
  void add_to_chat(const Token& token);
  void add_to_completion(const Token& token, int64_t offset);

  const Tokenizer* tokenizer_;
  IncrementalDecoder decoder_;
  bool is_chat_ = false;
  std::vector<int32_t> prompt_offsets_;  ///< in characters, as is `offset_`
  size_t prompt_index_ = 1;
  int64_t offset_ = 0;
  // The insides of lists. A chat has only the first.
  std::string tokens_;
  std::string values_;
  std::string alternatives_;
  std::string offsets_;
};

}  // namespace octavo::serve
