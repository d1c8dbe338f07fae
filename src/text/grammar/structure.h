#pragma once

// Builds grammars from parts. Each part is the JSON of a format of XGrammar's structural tags.

#include <string>
#include <vector>

namespace octavo {

constexpr size_t kMostFormatChoices = 4096;

/// What a caller asks an output to be.
struct OutputFormat {
  enum class Kind : uint8_t { text, json_object, json_schema, regex, choice };

  Kind kind = Kind::text;
  std::string source;  ///< the schema or the pattern
  std::vector<std::string> choices;

  explicit operator bool() const { return kind != Kind::text; }
};

namespace structure {

using Part = std::string;

/// Refuses a format that is invalid or too large, or that could not be enforced in full.
Part of(const OutputFormat& format);

Part text(std::string_view text);
/// Of a pattern of our own, which is not checked.
Part pattern(std::string_view regex);
/// `schema` is from `enforceable_schema`.
Part json(std::string_view schema);
Part any_object();
Part in_turn(const std::vector<Part>& parts);
Part one_of(const std::vector<Part>& parts);
Part optional(const Part& part);
Part any_number_of(const Part& part);
/// Any text, up to and with the first `end`.
Part text_through(std::string_view end);
Part text_without(std::string_view part);
/// Any text, in which each of these texts must be followed by its part. Outside those it lacks `barred`, if any.
Part text_with_triggers(const std::vector<std::pair<std::string, Part>>& rules, std::string_view barred = {});

}  // namespace structure
}  // namespace octavo
