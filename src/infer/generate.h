#pragma once

#include <functional>

#include "infer/engine.h"
#include "infer/generation_config.h"
#include "infer/output_text.h"

namespace octavo {

/// Where neither the user nor the model sets one.
constexpr double kUsualTemperature = 0.7;

/// Lowers `max_tokens` to the room that there is, with a warning.
void fit_to_context(Request& request, const RequestLimits& limits);

struct TextRequest {
  Request request;
  OutputText text;
  /// Gets new tokens as they come, the whole characters of content that they add, and all the parts that they add.
  /// Returns whether to go on.
  std::function<bool(std::string_view, const Update&, std::span<const AnswerPart>)> on_output;
};

struct Generation {
  std::string text;
  std::vector<AnswerPart> parts;  ///< as they came
  Update output;
  bool stopped = false;    ///< by an end token, a stop string or a last call, and not by the length
  bool cancelled = false;  ///< by `on_output`
};

/// Runs requests on an engine that nothing else is using, and gives their results in order. If it throws, it leaves
/// none of them in the engine.
std::vector<Generation> generate(Engine& engine, std::vector<TextRequest> requests);

}  // namespace octavo
