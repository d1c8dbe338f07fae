#pragma once

#include "infer/translator.h"

namespace octavo::serve {

/// All that requests need of the model, apart from its engine. Safe to share between threads.
struct ServedModel {
  std::string name;
  RequestLimits limits;
  Prompter prompter;
  std::optional<Translator> translator;
  TranslateOptions search;  ///< its beams and length penalty
  int64_t loaded = 0;       ///< in Unix time
};

}  // namespace octavo::serve
