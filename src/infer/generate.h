#pragma once

#include <functional>

#include "infer/engine.h"
#include "infer/output_text.h"

namespace octavo {

struct Generation {
  std::string text;
  Update output;
  bool stopped = false;  ///< by an end token or a stop string, and not by the length
};

/// Runs one request on an idle engine. `on_text` gets the text as it comes, in whole characters.
Generation generate(Engine& engine, Request request, OutputText text,
                    const std::function<void(std::string_view)>& on_text);

}  // namespace octavo
