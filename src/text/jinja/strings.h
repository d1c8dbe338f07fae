#pragma once

// Python's operations on strings. All text is valid UTF-8, and positions count characters.

#include <cstdint>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace octavo::jinja {

enum class Ends : uint8_t { left, right, both };

/// The work of reading or copying a text.
size_t cost_of(const TracedText& text);

/// Each appends within the budget.
void append(TracedText& text, std::string_view own);
void append(TracedText& text, const TracedText& more);

/// The start of a long text, for a message.
std::string abridge(std::string_view text);

size_t count_characters(std::string_view text);
Items characters_of(const TracedText& text);

/// Each takes linear time, and gives an offset in bytes or `npos`.
size_t locate(std::string_view text, std::string_view part, size_t from = 0);
size_t locate_last(std::string_view text, std::string_view part);

/// Strips white space unless `characters` is set.
std::string_view strip(std::string_view text, Ends ends, const Value& characters = {});

/// Splits at runs of white space unless `separator` is set. A negative `most` is no limit.
Items split(const TracedText& text, const Value& separator, int64_t most, Ends from);
Items split_lines(const TracedText& whole, bool keep_ends);
TracedText replace(const TracedText& whole, std::string_view old, const TracedText& fresh, int64_t most);

TracedText escape_html(const TracedText& text);

}  // namespace octavo::jinja
