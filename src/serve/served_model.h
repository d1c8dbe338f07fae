#pragma once

#include "infer/generation_config.h"
#include "translate/engine/translator.h"

namespace octavo::serve {

/// OpenAI's, for when neither the request nor the model sets one.
constexpr double kProtocolTemperature = 1;

/// All that requests need of the base or of one adapter, apart from its engine. Safe to share between threads.
struct ServedModel {
  std::string name;
  RequestLimits limits;
  Prompter prompter;
  GenerationConfig generation;
  std::shared_ptr<const Translator> translator;  ///< null if it is none
  TranslateOptions search;                       ///< its beams and length penalty
  int64_t loaded = 0;                            ///< in Unix time
  std::shared_ptr<const AdapterChoice> adapter;  ///< null for the base
};

}  // namespace octavo::serve
