#pragma once

// The public requests and results in the engine's terms.

#include "infer/generate.h"
#include "octavo/generate.h"
#include "octavo/translate.h"
#include "translate/engine/translator.h"

namespace octavo::api {

/// Refuses what the engine would. Keeps a reference to the request's callback.
TextRequest start_request(const v1::Request& asked, const Prompter& prompter, const GenerationConfig& generation,
                          const RequestLimits& limits);

/// All but the prompt's ids.
void fill_in(v1::Completion& completion, Generation result);

TranslateOptions to_private(const v1::TranslateOptions& asked, const Translator& translator);
v1::Translation to_public(Translated done);

}  // namespace octavo::api
