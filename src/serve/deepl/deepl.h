#pragma once

// The answers of DeepL's routes. Each refuses a model that is no translator.

#include "serve/answer.h"
#include "serve/client.h"
#include "serve/deepl/deepl_request.h"
#include "serve/served_model.h"

namespace octavo::serve {

struct Metrics;

/// Splits and tokenizes the texts. Only the answer touches `metrics`.
Work prepare_translation(const ServedModel& model, const TranslationRequest& request, const Client& client,
                         Metrics& metrics);

std::string language_list(const ServedModel& model, bool targets);
/// Of the client's key, or of all where there are no keys.
std::string translation_usage(const ServedModel& model, const Client& client, const Metrics& metrics);

}  // namespace octavo::serve
