#include "text/chat/tagged_arguments.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

#include "core/error.h"
#include "io/json.h"
#include "text/characters.h"

namespace octavo {
namespace {

using Spelling = TaggedParameters::Spelling;
using Schema = nlohmann::ordered_json;

/// That a schema's $ref names, as Pydantic's does for each Enum. Null for any other.
const Schema* definition_of(const Schema& schema, const Schema& root) {
  if (!schema.contains("$ref") || !schema["$ref"].is_string()) return nullptr;
  const std::string target = schema["$ref"];
  for (const std::string key : {"$defs", "definitions"}) {
    const std::string name = target.starts_with("#/" + key + '/') ? target.substr(key.size() + 3) : "";
    if (root.contains(key) && root[key].contains(name)) return &root[key][name];
  }
  return nullptr;
}

/// What a property admits, as far as that decides how it is written.
struct Admitted {
  bool any_string = false;
  bool some_strings = false;         ///< as a pattern or a length allows
  std::vector<std::string> strings;  ///< that it lists
  bool null = false;
  bool others = false;
  std::set<const Schema*> followed;

  void add_value(const Schema& value) {
    if (value.is_string()) return strings.push_back(value);
    (value.is_null() ? null : others) = true;
  }

  /// Follows so many references.
  void add(const Schema& schema, const Schema& root, int references = 4) {
    const auto listed = [&](const char* key) {
      return schema[key].is_array() ? schema[key] : Schema::array({schema[key]});
    };
    if (schema.contains("const")) return add_value(schema["const"]);
    if (schema.contains("enum")) {
      for (const Schema& value : listed("enum")) add_value(value);
    } else if (schema.contains("anyOf")) {
      for (const Schema& branch : listed("anyOf")) add(branch, root, references);
    } else if (const Schema* target = references > 0 ? definition_of(schema, root) : nullptr) {
      if (followed.insert(target).second) add(*target, root, references - 1);
    } else if (schema.contains("type")) {
      const bool is_limited = std::ranges::any_of(std::array{"pattern", "format", "minLength", "maxLength"},
                                                  [&](const char* key) { return schema.contains(key); });
      for (const Schema& type : listed("type"))
        (type == "string" ? (is_limited ? some_strings : any_string) : type == "null" ? null : others) = true;
    } else {
      others = true;
    }
  }

  /// Under a grammar, a string that must be checked keeps its quotes.
  Spelling spelling(bool is_strict) const {
    const auto is_unclear = [&](const std::string& text) {
      return text.find(kParameterClosing) != std::string::npos || (null && (text == "null" || text == "None"));
    };
    const bool has_strings = any_string || some_strings || !strings.empty();
    if (others || !has_strings || (is_strict && (some_strings || std::ranges::any_of(strings, is_unclear))))
      return Spelling::json;
    return null ? Spelling::text_or_null : Spelling::text;
  }
};

/// Whether a part of a schema refers to anything but the definitions.
bool refers_outside_definitions(const Schema& part) {
  if (part.is_object() && part.contains("$ref") && part["$ref"].is_string()) {
    const std::string target = part["$ref"];
    if (!target.starts_with("#/$defs/") && !target.starts_with("#/definitions/")) return true;
  }
  return part.is_structured() && std::any_of(part.begin(), part.end(), refers_outside_definitions);
}

void refuse_unenforceable(const Schema& root, std::string_view tool) {
  const auto refuse = [&](std::string_view what) {
    reject("the parameters of {} are strict, and this model writes them as tags, in which {} cannot be enforced", tool,
           what);
  };
  for (const char* key :
       {"minProperties", "maxProperties", "propertyNames", "const", "enum", "anyOf", "oneOf", "allOf", "$ref"}) {
    if (root.contains(key)) refuse(fmt::format("\"{}\" at their top", key));
  }
  if (refers_outside_definitions(root)) refuse("a \"$ref\" to anything but \"$defs\"");
  const Schema properties = root.value("properties", Schema::object());
  for (const Schema& key : root.value("required", Schema::array())) {
    if (!properties.contains(key.get<std::string>())) refuse("a required key that is not among the properties");
  }
  for (const auto& property : properties.items()) {
    if (property.key().empty() || property.key().find_first_of(">\n") != std::string::npos)
      refuse("an empty key, or one with '>' or a line break,");
  }
}

/// From after the opening tag to the end of the closing one.
structure::Part value_grammar(const Schema& root, Schema property, const Admitted& admitted, Spelling spelling) {
  using namespace structure;
  const Part closing = text(fmt::format("\n{}", kParameterClosing));
  if (spelling == Spelling::json) {
    for (const char* key : {"$defs", "definitions"}) {
      if (property.is_object() && root.contains(key)) property[key] = root[key];
    }
    return in_turn({json(property.dump()), closing});
  }
  if (admitted.any_string) return text_through(kParameterClosing);
  std::vector<Part> choices;
  choices.reserve(admitted.strings.size() + 1);
  for (const std::string& choice : admitted.strings)
    choices.push_back(choice.empty() ? closing : in_turn({text(choice), closing}));
  if (admitted.null) choices.push_back(in_turn({pattern("null|None"), closing}));
  return one_of(choices);
}

structure::Part any_parameters() {
  using namespace structure;
  return any_number_of(
      in_turn({text(kParameterOpening), pattern("[^<>\\n]{1,128}>\\n"), text_through(kParameterClosing), text("\n")}));
}

bool is_json(std::string_view text) {
  // The parser passes over a byte-order mark, and takes a null byte for the end.
  if (text.starts_with("\xEF") || text.find('\0') != std::string_view::npos) return false;
  try {
    parse_json(text, "an argument");
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

TaggedParameters::TaggedParameters(std::string_view schema, bool is_strict, std::string_view tool)
    : is_strict_(is_strict), grammar_(any_parameters()) {
  const Schema root = schema.starts_with('{') ? Schema::parse(schema) : Schema::object();
  if (is_strict) refuse_unenforceable(root, tool);
  const Schema properties = root.value("properties", Schema::object());
  const Schema required = root.value("required", Schema::array());
  std::vector<structure::Part> parts{structure::pattern("()")};
  for (const auto& [key, property] : properties.items()) {
    Admitted admitted;
    admitted.add(property, root);
    spellings_[key] = admitted.spelling(is_strict);
    if (!is_strict) continue;
    const structure::Part tags =
        structure::in_turn({structure::text(fmt::format("{}{}>\n", kParameterOpening, key)),
                            value_grammar(root, property, admitted, spellings_[key]), structure::text("\n")});
    parts.push_back(std::find(required.begin(), required.end(), key) != required.end() ? tags
                                                                                       : structure::optional(tags));
  }
  if (is_strict) grammar_ = structure::in_turn(parts);
}

std::optional<std::string> TaggedParameters::json_of(const std::string& key, std::string_view text) const {
  if (text.starts_with('\n')) text.remove_prefix(1);
  if (text.ends_with('\n')) text.remove_suffix(1);
  const Spelling spelling = spellings_.contains(key) ? spellings_.at(key) : Spelling::json;
  const std::string_view bare = trim(text);
  // The template writes these three as Python does.
  if (spelling != Spelling::text && (text == "None" || text == "null")) return "null";
  if (spelling == Spelling::json) {
    if (bare == "True" || bare == "False") return bare == "True" ? "true" : "false";
    if (is_json(bare)) return std::string(bare);
    if (is_strict_) return std::nullopt;
  }
  return nlohmann::json(text).dump();
}

}  // namespace octavo
