#pragma once

#include "infer/engine.h"
#include "infer/generation_config.h"
#include "options/flags.h"

namespace octavo {

/// Those of the cache and the batch. TrainedModel has the model's own.
void add_engine_flags(Flags& flags, EngineSettings& settings);

/// --generation-config, for the commands that write text freely.
class GenerationConfigFlag {
 public:
  explicit GenerationConfigFlag(Flags& flags);

  /// The model's, unless it is turned off. The engine gets the tokens to suppress.
  GenerationConfig open(const ModelFolder& folder, EngineSettings& settings) const;

 private:
  bool is_on_ = true;
};

}  // namespace octavo
