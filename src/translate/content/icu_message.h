#pragma once

// ICU's plurals and selects, such as {n, plural, one {# file} other {# files}}.

#include <functional>
#include <optional>

#include "translate/content/passage.h"

namespace octavo::content {

/// Takes a branch of a message, and how it is written if that is all text. Returns its number for a slot.
using AddBranch = std::function<size_t(Passage branch, std::optional<std::string> original)>;

/// Makes each message one code that is text, with a slot for each branch and for each code between the branches.
/// Without `add`, a message stays whole.
Passage with_messages_as_codes(Passage passage, const AddBranch& add);

/// Without what ICU would take for syntax.
std::string escape_branch(std::string_view text);

}  // namespace octavo::content
