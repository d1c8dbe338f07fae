#pragma once

// What is not language within plain text.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

/// Whether all of it is one.
bool is_placeholder(std::string_view text);
std::vector<std::string_view> all_placeholders(std::string_view text);
/// With a space in place of each.
std::string without_placeholders(std::string_view text);

/// Such as `%s` and `{}`, which get their values by their order.
bool has_unnumbered(std::string_view text);

}  // namespace octavo::content
