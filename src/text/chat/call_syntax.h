#pragma once

// Learns how a model calls tools and reasons, from what its chat template makes of a sample.

#include "text/chat/answer_reader.h"
#include "text/chat/renderer.h"

namespace octavo {

struct TemplateCalls {
  CallSyntax syntax;
  std::string empty_reasoning;  ///< what stands before the calls of a turn that has no reasoning
  bool takes_several = true;    ///< in one turn
  bool writes_calls = true;     ///< or else it only describes them, and earlier calls go in a message's content

  /// From the end of the opening to the arguments, or to an id before them.
  std::string head_of_call(std::string_view name) const;
  /// Up to where the model goes on: its choice of a tool or, with a `name`, the arguments.
  std::string start_of_call(std::string_view name) const;
  /// As in content. `calls` is a valid JSON list in OpenAI's form.
  std::string written(std::string_view calls) const;
};

ReasoningTags find_reasoning_tags(const ChatRenderer& renderer);

/// Refuses a template that leaves tools out, or whose calls have their arguments neither as JSON nor as tags.
TemplateCalls find_template_calls(const ChatRenderer& renderer, const ReasoningTags& reasoning,
                                  std::span<const int32_t> end_tokens);

}  // namespace octavo
