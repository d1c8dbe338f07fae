#pragma once

// Qwen3.5 writes a call's arguments as tags and not as JSON: <parameter=KEY>, the value on lines of its own, and
// </parameter>. A string stands there without quotes, so only the tool's schema tells "7" from 7.

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/structure.h"

namespace octavo {

constexpr std::string_view kParameterOpening = "<parameter=";
constexpr std::string_view kParameterClosing = "</parameter>";

/// One tool's parameters.
class TaggedParameters {
 public:
  /// `schema` is valid JSON, or empty. Where `is_strict` it is from `enforceable_schema`, and what tags cannot enforce
  /// is refused in the name of the `tool`.
  TaggedParameters(std::string_view schema, bool is_strict, std::string_view tool);

  /// Of the tags of one call.
  const structure::Part& grammar() const { return grammar_; }
  /// The JSON of what stood between a parameter's tags. Nothing if that breaks a strict schema.
  std::optional<std::string> json_of(const std::string& key, std::string_view text) const;

  enum class Spelling : uint8_t { json, text, text_or_null };

 private:
  bool is_strict_;
  std::map<std::string, Spelling> spellings_;  ///< what is not here is JSON
  structure::Part grammar_;
};

}  // namespace octavo
