#pragma once

// Structured output, as OpenAI's clients and vLLM's ask for it.

#include "serve/fields.h"
#include "serve/openai/chat_fields.h"

namespace octavo::serve {

/// Reads `structured_outputs`, the `guided_` fields, and OpenAI's own `format`, whose JSON is `written`. `body` is the
/// request's JSON. Schemas are taken from those two, so that their keys keep their order.
OutputFormat read_format(Fields& fields, std::string_view body, const std::optional<Field>& format,
                         std::string_view written, ToolForm form);

}  // namespace octavo::serve
