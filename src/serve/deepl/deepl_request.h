#pragma once

// The parameters of DeepL's routes.

#include "translate/engine/translator.h"

namespace octavo::serve {

/// They may come as JSON or as a form, and in the query too.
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

}  // namespace octavo::serve
