#pragma once

// The bodies of /v1/completions, /v1/chat/completions and /v1/responses.

#include <variant>

#include "infer/generation_config.h"
#include "serve/openai/chat_fields.h"

namespace octavo::serve {

struct CompletionOptions {
  std::string model;
  bool is_chat = false;
  int64_t choices = 1;  ///< for each prompt
  std::optional<int64_t> max_tokens;
  DecodingOptions decoding;
  uint64_t seed = 0;
  bool ignore_eos = false;
  std::vector<std::string> stops;
  std::vector<int32_t> stop_tokens;
  std::vector<LogitBias> biases;
  int64_t min_tokens = 0;
  OutputFormat format;
  std::optional<int64_t> alternatives;  ///< set if log-probabilities are wanted
  bool echo = false;
  bool stream = false;
  bool stream_usage = false;
  std::string user;               ///< the fields that name the client's own user
  std::string cache_scope;        ///< those, and the others that narrow who shares the prompt's prefix
  std::string response_settings;  ///< only for /v1/responses: the fields that its answer repeats
};

using Prompt = std::variant<std::string, std::vector<int32_t>, ChatPrompt>;

struct CompletionRequest {
  std::vector<Prompt> prompts;
  CompletionOptions options;
};

CompletionRequest read_completion(std::string_view json);
CompletionRequest read_chat_completion(std::string_view json);
CompletionRequest read_response(std::string_view json);

/// Empty if there is none.
std::string read_model_name(Fields& fields);
/// Those that all three routes take.
CompletionOptions read_output_options(Fields& fields);

/// Not to be repeated, so for ids and for requests with no seed.
uint64_t fresh_bits();

}  // namespace octavo::serve
