#pragma once

#include "serve/answer.h"
#include "serve/client.h"
#include "serve/openai/openai_request.h"
#include "serve/served_model.h"

namespace octavo::serve {

/// Tokenizes the prompts, and makes a request of each choice.
Work prepare_completion(const ServedModel& model, CompletionRequest request, const Client& client);

StartedTurn start_turn(const Prompter& prompter, const ChatPrompt& prompt);

Reply tokenize(const ServedModel& model, std::string_view json);
Reply detokenize(const ServedModel& model, std::string_view json);

/// The JSON of /v1/models/ID.
std::string model_entry(const ServedModel& model);

}  // namespace octavo::serve
