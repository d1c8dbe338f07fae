#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace octavo::content {

/// Runs of letters and digits, and each other character that is not white space. In a script without spaces each
/// character counts as a word.
std::vector<std::string_view> split_words(std::string_view text);

/// Whether one of those is more than punctuation.
bool is_word(std::string_view word);

/// In lower case, in any script.
std::string folded(std::string_view text);
/// With its first letter in upper or lower case.
std::string with_first_case(std::string_view text, bool upper);

}  // namespace octavo::content
