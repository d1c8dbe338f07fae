#pragma once

#include <nlohmann/json_fwd.hpp>

#include <initializer_list>
#include <string>
#include <string_view>

namespace octavo {

/// Null where the key is absent.
const nlohmann::json& field_of(const nlohmann::json& object, const char* key);

/// The `type` of a part of a tokenizer.json, or "null".
std::string type_of(const nlohmann::json& part);

/// The tokenizer.json that is being read, and the ways to refuse it.
struct TokenizerSource {
  std::string_view name;

  [[noreturn]] void malformed(std::string_view cause) const;
  [[noreturn]] void unsupported(std::string_view what) const;
  /// Each key must be absent, or null, false, zero or empty.
  void check_unset(const nlohmann::json& object, std::string_view owner, std::initializer_list<const char*> keys) const;
};

}  // namespace octavo
