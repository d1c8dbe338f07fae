#include "text/grammar/structure.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/log.h"
#include "text/grammar/pattern.h"
#include "text/grammar/schema.h"
#include "text/utf8.h"

namespace octavo::structure {
namespace {

/// In one place. It is enough to indent, and keeps a model from writing blanks without end.
constexpr int kMostBlanks = 32;

std::string as_json_string(std::string_view text) {
  if (find_invalid_utf8(text)) reject("the output's format is not UTF-8");
  return nlohmann::json(text).dump();
}

Part choice_among(const std::vector<std::string>& choices) {
  if (choices.empty() || choices.size() > kMostFormatChoices)
    reject("there are {} choices; give from 1 to {}", format_count(std::ssize(choices)),
           format_count(kMostFormatChoices));
  std::vector<Part> parts;
  size_t bytes = 0;
  for (const std::string& choice : choices) {
    if (choice.empty()) reject("a choice is empty; leave it out");
    if (choice.find('\0') != std::string::npos) reject("a choice has a null character; remove it");
    bytes += choice.size();
    if (bytes > kMostSchemaBytes) reject("the choices are over {}", format_bytes(kMostSchemaBytes));
    parts.push_back(text(choice));
  }
  return one_of(parts);
}

}  // namespace

Part of(const OutputFormat& format) {
  using enum OutputFormat::Kind;
  if (format.kind == choice) return choice_among(format.choices);
  StateBudget budget;
  if (format.kind == regex) return pattern(enforceable_pattern(format.source, "the pattern", PatternUse::text, budget));
  // Many tokenizers join a text's first word to a space.
  return in_turn({pattern("[ \\n]?"), format.kind == json_object
                                          ? any_object()
                                          : json(enforceable_schema(format.source, "the schema", budget))});
}

Part text(std::string_view text) {
  return fmt::format(R"({{"type":"const_string","value":{}}})", as_json_string(text));
}
Part pattern(std::string_view regex) {
  return fmt::format(R"({{"type":"regex","pattern":{}}})", as_json_string(regex));
}

Part json(std::string_view schema) {
  return fmt::format(R"({{"type":"json_schema","json_schema":{},"max_whitespace_cnt":{}}})", schema, kMostBlanks);
}

Part any_object() { return json(R"({"type":"object","additionalProperties":true})"); }

Part in_turn(const std::vector<Part>& parts) {
  return fmt::format(R"({{"type":"sequence","elements":[{}]}})", fmt::join(parts, ","));
}

Part one_of(const std::vector<Part>& parts) {
  return fmt::format(R"({{"type":"or","elements":[{}]}})", fmt::join(parts, ","));
}

Part optional(const Part& part) { return fmt::format(R"({{"type":"optional","content":{}}})", part); }
Part any_number_of(const Part& part) { return fmt::format(R"({{"type":"star","content":{}}})", part); }

Part text_through(std::string_view end) {
  return fmt::format(R"({{"type":"tag","begin":"","content":{{"type":"any_text"}},"end":{}}})", as_json_string(end));
}

Part text_without(std::string_view part) {
  return fmt::format(R"({{"type":"any_text","excludes":[{}]}})", as_json_string(part));
}

Part text_with_triggers(const std::vector<std::pair<std::string, Part>>& rules, std::string_view barred) {
  std::vector<std::string> pairs;
  pairs.reserve(rules.size());
  for (const auto& [trigger, part] : rules) pairs.push_back(fmt::format("[{},{}]", as_json_string(trigger), part));
  return fmt::format(R"({{"type":"dispatch","rules":[{}],"loop":true,"excludes":[{}]}})", fmt::join(pairs, ","),
                     barred.empty() ? "" : as_json_string(barred));
}

}  // namespace octavo::structure
