#pragma once

// Dividing valid UTF-8, in linear time. Each piece is a part of the text, with no white space at its ends, and only
// white space is left between them.

#include <string>
#include <string_view>
#include <vector>

namespace octavo {

/// Most text is made of these, and scans pass over them without decoding.
constexpr bool is_printable_ascii(char byte) { return byte >= ' ' && byte <= '~'; }

/// Whether it may end a sentence, in any script.
bool is_stop(char32_t character);

/// Those that are not blank.
std::vector<std::string_view> split_lines(std::string_view text);
/// Those lines with a space between them, or nothing in Chinese and Japanese.
std::string on_one_line(std::string_view text);
/// A blank line ends a paragraph.
std::vector<std::string_view> split_paragraphs(std::string_view text);
/// A short quotation or bracket is never divided. `language` is a canonical code.
std::vector<std::string_view> split_sentences(std::string_view text, std::string_view language);

/// Into parts of like size and at most `most_bytes`, or one character: at clauses, or else words, or else characters.
std::vector<std::string_view> split_to_fit(std::string_view text, size_t most_bytes);

}  // namespace octavo
