#pragma once

// Answers are written as text: a tree for each streamed token would cost more than all else that is done for it.

#include <string>
#include <string_view>

namespace octavo::serve {

/// With its quotes. Invalid UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);

/// Adds an item to the inside of a list or an object.
void add_item(std::string& items, std::string_view item);

}  // namespace octavo::serve
