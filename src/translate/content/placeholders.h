#pragma once

// What is not language within plain text.

#include <cstdint>
#include <optional>
#include <string_view>

namespace octavo::content {

struct Placeholder {
  enum class Kind : uint8_t {
    variable,  ///< {0}, %s, {{name}}
    address,   ///< a URL or an e-mail address
    tag,
    entity,
    message,  ///< the head of an ICU plural or select, as far as the comma after its type
  };

  Kind kind = Kind::variable;
  std::string_view text;  ///< a part of what was searched
};

/// The first from `from` on.
std::optional<Placeholder> find_placeholder(std::string_view text, size_t from = 0);

/// Such as `%s` and `{}`, which get their values by their order.
bool is_unnumbered(std::string_view variable);

}  // namespace octavo::content
