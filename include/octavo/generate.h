#pragma once

// What Model::generate takes and gives.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <variant>

#include "octavo/base.h"

namespace octavo::v1 {

struct Message {
  std::string role{};
  std::string content{};
  std::string extras{};  ///< a JSON object of its other fields, such as `tool_calls`
};

enum class ToolChoice {
  automatic,
  none,      ///< the model is not shown the tools
  required,  ///< the answer starts with a call
};

struct Chat {
  std::vector<Message> messages{};
  std::string variables{};  ///< a JSON object for the chat template, such as `{"enable_thinking": false}`
  /// A JSON list of functions, as in OpenAI's chats: `[{"type": "function", "function": {"name": ...}}]`.
  std::string tools{};
  ToolChoice tool_choice = ToolChoice::automatic;
  std::vector<std::string> allowed_tools{};  ///< the names of those that may be called; empty for all
  bool parallel_tool_calls = true;           ///< or else the answer ends at its first call
  bool continue_final_message = false;       ///< the last message goes on, in place of a new one
  /// Chunks bring the arguments of calls in pieces. A grammar then keeps each call valid once it has opened.
  bool stream_tool_calls = false;
};

/// Text or token ids to continue, or a chat to answer.
using Prompt = std::variant<std::string, std::vector<int32_t>, Chat>;

struct ToolCall {
  std::string id;
  std::string name;       ///< of one of the chat's tools
  std::string arguments;  ///< a valid JSON object, which fits the tool's schema if that is `strict`
};

/// What is new of an output. It lasts as long as the call that gets it.
struct Chunk {
  std::string_view text;  ///< whole characters, and no part of a stop text; so it may be empty
  std::span<const int32_t> ids;
  std::string_view reasoning{};
  std::span<const ToolCall> tool_calls{};  ///< each comes once, and whole
  /// With `stream_tool_calls`: before that, the next piece of its `arguments`.
  std::span<const ToolCall> tool_call_deltas{};
};

/// The penalties apply first, and then the temperature, `top_k`, `top_p` and `min_p`. Any of these that is left out is
/// as in the model's generation_config.json, or else off.
struct GenerateOptions {
  int64_t max_tokens = 128;
  std::vector<std::string> stop{};      ///< the output ends just before any of these texts
  std::optional<double> temperature{};  ///< 0 is greedy; 0.7 if the model has none, and 0 with beams
  std::optional<int64_t> top_k{};       ///< 0 for no limit
  std::optional<double> top_p{};
  std::optional<double> min_p{};
  std::optional<double> repetition_penalty{};  ///< transformers': on the tokens of the prompt and the output
  std::optional<double> presence_penalty{};    ///< OpenAI's: on the tokens of the output
  std::optional<double> frequency_penalty{};
  uint64_t seed = 0;
  int64_t beams = 1;                       ///< up to 16; the output of a search comes in one chunk
  std::optional<double> length_penalty{};  ///< higher values favour longer beams; the model's, or else 1
  bool prompt_logprobs = false;
  /// Gets the output as it comes, on the caller's thread. Returning false cancels the rest.
  std::function<bool(const Chunk&)> on_chunk{};

  // At most one of these four constrains the text. An output that `max_tokens` or a stop text ends is only a beginning.
  bool json_object = false;
  std::optional<std::string> json_schema{};
  std::optional<std::string> regex{};  ///< that all of it matches
  std::optional<std::vector<std::string>> choices{};

  std::map<int32_t, double> logit_bias{};  ///< from −100 to 100, added to the logits of up to 300 ids
  int64_t min_tokens = 0;                  ///< before an end token
  std::string adapter{};                   ///< one of the model's, by name; empty for none
  std::vector<int32_t> stop_token_ids{};   ///< further end tokens
};

struct Request {
  Prompt prompt{};
  GenerateOptions options{};
};

enum class FinishReason {
  stop,        ///< by an end token, which is the last of the ids, or by a stop text
  length,      ///< by `max_tokens`, or by the context
  cancelled,   ///< by `on_chunk`
  tool_calls,  ///< as `stop`, in an answer that has calls
};

struct Completion {
  std::string text;  ///< without the prompt, the reasoning and the calls
  std::vector<int32_t> prompt_ids;
  std::vector<int32_t> ids;
  std::vector<float> logprobs;         ///< the model's own for each id, before the temperature and the penalties
  std::vector<float> prompt_logprobs;  ///< where asked for: of the prompt's ids, from the second on
  FinishReason finish_reason = FinishReason::stop;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
};

}  // namespace octavo::v1
