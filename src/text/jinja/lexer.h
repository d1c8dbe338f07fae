#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace octavo::jinja {

struct Lexeme {
  enum class Type : uint8_t {
    text,  ///< outside the tags
    literal,
    name,
    symbol,  ///< an operator, or one of {{ }} {% %}
    end,
  };

  Type type = Type::end;
  Value value;  ///< a string, unless it is a number
  int line = 0;
};

/// Drops comments, and white space as `trim_blocks` and `lstrip_blocks` do. The last lexeme is the end. `line` follows
/// the work, so that it tells where an error arose.
std::vector<Lexeme> split_source(std::string_view source, int& line);

/// Each removes a literal from the start of `source`, where there must be a quote or a digit.
Value take_string(std::string_view& source);
Value take_number(std::string_view& source, bool may_be_real);

}  // namespace octavo::jinja
