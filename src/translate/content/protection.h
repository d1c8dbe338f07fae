#pragma once

#include "translate/content/passage.h"

namespace octavo::content {

/// Makes codes of the placeholders, addresses and tags in its text, until it has over `most` codes.
Passage with_placeholders_as_codes(const Passage& passage, size_t most);

}  // namespace octavo::content
