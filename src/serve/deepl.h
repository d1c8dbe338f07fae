#pragma once

// The answers of DeepL's routes. Each refuses a model that is no translator.

#include "serve/answer.h"
#include "serve/deepl_request.h"
#include "serve/served_model.h"

namespace octavo::serve {

struct Metrics;

/// Splits and tokenizes the texts. Only the answer touches `metrics`.
Work prepare_translation(const ServedModel& model, const TranslationRequest& request, Metrics& metrics);

std::string language_list(const ServedModel& model, bool targets);
std::string translation_usage(const ServedModel& model, const Metrics& metrics);

}  // namespace octavo::serve
