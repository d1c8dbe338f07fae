#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "text/jinja/template.h"

namespace octavo {

/// Where the template wrote each of the assistant's messages, with whatever it put around them: in its `generation`
/// blocks, or else in the rounds of its loop over the messages. `answers` is their number.
std::vector<jinja::Passage> find_assistant_turns(const jinja::Rendering& rendering, size_t answers,
                                                 std::string_view template_name);

}  // namespace octavo
