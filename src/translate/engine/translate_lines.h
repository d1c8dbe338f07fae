#pragma once

#include "data/files/line_stream.h"
#include "translate/engine/translation_queue.h"

namespace octavo {

struct LineOutput {
  /// Gets the next translations, in order, as soon as they are finished.
  std::function<void(std::span<const Translated>)> write;
  bool shows_progress = true;
};

/// Translates every line, and warns of those that were divided or failed. Returns the numbers of the second kind, from
/// 1. At a bad line, those before it are finished and written before it is refused.
std::vector<int64_t> translate_lines(LineStream& input, TranslationQueue& queue, const TranslateOptions& options,
                                     const LineOutput& output);

}  // namespace octavo
