#pragma once

#include "serve/answer.h"
#include "serve/client.h"
#include "serve/model_catalog.h"
#include "serve/openai/openai_request.h"

namespace octavo::serve {

/// Tokenizes the prompts, and makes a request of each choice.
Work prepare_completion(const ModelCatalog& models, CompletionRequest request, const Client& client);

StartedTurn start_turn(const Prompter& prompter, const ChatPrompt& prompt);

Reply tokenize(const ModelCatalog& models, std::string_view json);
Reply detokenize(const ModelCatalog& models, std::string_view json);

Reply load_adapter(ModelCatalog& models, std::string_view json, const ModelCatalog::Upload& upload);
Reply unload_adapter(ModelCatalog& models, std::string_view json);

/// The JSON of /v1/models/ID.
std::string model_entry(const ServedModel& model, const ServedModel& base);

}  // namespace octavo::serve
