#pragma once

// The parameters and the answers of DeepL's routes. Each answer refuses a model that is no translator.

#include "serve/answer.h"
#include "serve/client.h"
#include "serve/served_model.h"

namespace octavo::serve {

struct Metrics;

/// Parameters may come as JSON or as a form, and in the query too.
struct DeeplInput {
  std::string_view content_type;
  std::string_view query;
  std::string_view body;
};

struct TranslationRequest {
  std::vector<std::string> texts;
  LanguagePair asked;  ///< `from` may be empty
  Splitting splitting = Splitting::sentences;
};

TranslationRequest read_translation(const DeeplInput& input);

/// Whether /v2/languages is asked for the targets, and not for the sources.
bool asks_for_targets(const DeeplInput& input);

/// Splits and tokenizes the texts. Only the answer touches `metrics`.
Work prepare_translation(const ServedModel& model, const TranslationRequest& request, const Client& client,
                         Metrics& metrics);

std::string language_list(const ServedModel& model, bool targets);
/// Of the client's key, or of all where there are no keys.
std::string translation_usage(const ServedModel& model, const Client& client, const Metrics& metrics);

}  // namespace octavo::serve
