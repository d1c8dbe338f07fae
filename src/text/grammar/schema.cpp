#include "text/grammar/schema.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "io/json.h"
#include "text/grammar/value_patterns.h"

namespace octavo {
namespace {

/// Properties are written in their order.
using Json = nlohmann::ordered_json;
using Place = Json::json_pointer;

constexpr size_t kMostSubschemas = 2000;
constexpr int64_t kMostCountedProperties = 64;
constexpr int64_t kMostCount = 1'000'000;

/// XGrammar takes the first of these that a schema has, and nothing beside it.
constexpr std::array kSoleKeywords{"$ref", "const", "enum", "anyOf", "oneOf", "allOf"};

constexpr std::array kUnenforced{"not",
                                 "if",
                                 "dependentRequired",
                                 "dependentSchemas",
                                 "dependencies",
                                 "contains",
                                 "uniqueItems",
                                 "additionalItems",
                                 "$dynamicRef",
                                 "$recursiveRef",
                                 "patternProperties"};

/// XGrammar's patterns for the others would let a string hold what JSON must escape.
constexpr std::array<std::string_view, 6> kSafeFormats{"duration", "ipv6", "hostname", "uuid", "uri", "uri-reference"};

struct TypedKeyword {
  const char* name;
  const char* type;
};

constexpr std::array<TypedKeyword, 20> kTypedKeywords{{
    {"properties", "object"},
    {"required", "object"},
    {"additionalProperties", "object"},
    {"propertyNames", "object"},
    {"minProperties", "object"},
    {"unevaluatedProperties", "object"},
    {"maxProperties", "object"},
    {"items", "array"},
    {"prefixItems", "array"},
    {"unevaluatedItems", "array"},
    {"minItems", "array"},
    {"maxItems", "array"},
    {"pattern", "string"},
    {"minLength", "string"},
    {"maxLength", "string"},
    {"minimum", "number"},
    {"maximum", "number"},
    {"multipleOf", "number"},
    {"exclusiveMinimum", "number"},
    {"exclusiveMaximum", "number"},
}};

bool has_type(const Json& schema, std::string_view type) {
  const Json& own = schema.at("type");
  return own.is_array() ? std::find(own.begin(), own.end(), type) != own.end() : own == type;
}

bool suits_type(const Json& value, const Json& schema) {
  return has_type(schema, value.type_name()) || (value.is_number_integer() && has_type(schema, "integer"));
}

/// A bound takes an alternative for each of its digits, and a multiple a state for each remainder and digit.
int64_t states_of_bounds(const Json& schema) {
  const auto size_of = [&](const char* key) {
    return schema.contains(key) && schema[key].is_number() ? std::abs(schema[key].get<double>()) : 0;
  };
  double states = 0;
  double largest = 0;
  for (const char* key : {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
    if (schema.contains(key)) states += std::pow(std::log10(size_of(key) + 1) + 6, 2) / 8;
    largest = std::max(largest, size_of(key));
  }
  // Within bounds, XGrammar lists up to 10,000 multiples.
  if (const double step = size_of("multipleOf"); step > 0)
    states += std::min(largest > 0 ? 2 * largest / step : 10 * step, 10'000.0);
  return std::llround(states);
}

NumberRange range_of(const Json& schema) {
  NumberRange range;
  const auto bound = [&](const char* key, double none) {
    return schema.contains(key) && schema[key].is_number() ? schema[key].get<double>() : none;
  };
  const double above = bound("exclusiveMinimum", range.low);
  const double below = bound("exclusiveMaximum", range.high);
  range = {std::max(bound("minimum", above), above), std::min(bound("maximum", below), below)};
  range.has_low = range.low != above;
  range.has_high = range.high != below;
  return range;
}

/// XGrammar's integers have 64 bits.
void clamp_bounds(Json& schema) {
  constexpr int64_t kLargest = 9'000'000'000'000'000'000;
  for (const char* key : {"maximum", "exclusiveMaximum"}) {
    if (schema.contains(key) && schema[key].is_number() && schema[key].get<double>() > 9e18) schema[key] = kLargest;
  }
  for (const char* key : {"minimum", "exclusiveMinimum"}) {
    if (schema.contains(key) && schema[key].is_number() && schema[key].get<double>() < -9e18) schema[key] = -kLargest;
  }
}

class SchemaCheck {
 public:
  SchemaCheck(std::string_view what, StateBudget& budget) : what_(what), budget_(budget) {}

  void run(Json& root) {
    visit(root, Place());
    for (const auto& [target, place] : references_) {
      if (!seen_.contains(target)) refuse(place, "$ref", "must name a part of this schema, as #/$defs/NAME does");
    }
    for (const Place& place : discriminated_) loosen_union(root, place);
    for (const Place& place : bounded_numbers_) widen_number(root[place], place);
  }

 private:
  [[noreturn]] void refuse(const Place& place, std::string_view key, std::string_view why) const {
    reject("in {}, #{}/{} {}", what_, place.to_string(), key, why);
  }

  /// Pydantic's tagged union. XGrammar does not look behind a $ref to see that its parts exclude each other.
  static void loosen_union(Json& root, const Place& place) {
    const Json name = root[place]["discriminator"].value("propertyName", Json());
    if (!name.is_string()) return;
    const std::string tag = name;
    std::vector<Place> parts;
    std::set<Json> values;
    for (const Json& part : root[place]["oneOf"]) {
      if (!part.contains("$ref")) return;
      const Place& target = parts.emplace_back(part["$ref"].get<std::string>().substr(1));
      if (!root.contains(target / "properties" / tag) || root[target]["type"] != "object") return;
      const Json& property = root[target / "properties" / tag];
      if (!property.contains("const") && !property.contains("enum")) return;
      for (const Json& value : property.contains("const") ? Json::array({property["const"]}) : property["enum"]) {
        if (!values.insert(value).second) return;
      }
    }
    for (const Place& target : parts) {
      Json& required = root[target]["required"];
      if (std::find(required.begin(), required.end(), tag) == required.end()) required.push_back(tag);
    }
    Json any = root[place]["oneOf"];
    root[place].erase("oneOf");
    root[place]["anyOf"] = std::move(any);
  }

  void widen_number(Json& schema, const Place& place) const {
    const NumberRange range = range_of(schema);
    Json ways = Json::array();
    if (has_short_decimal(range)) ways.push_back(schema);
    // XGrammar must see by their types that the parts of a oneOf exclude each other.
    const bool may_widen = !place.parent_pointer().to_string().ends_with("/oneOf") && schema["type"] == "number" &&
                           !schema.contains("$defs") && !schema.contains("definitions");
    if (const std::string pattern = may_widen ? pattern_of_magnitudes(range) : ""; !pattern.empty()) {
      budget_.spend(std::ssize(pattern) / 8, what_);
      ways.push_back({{"type", "string"}, {"pattern", pattern}});
      schema = {{"anyOf", ways}};
    }
    if (ways.empty())
      reject("in {}, #{} has no number of up to six decimals within its bounds; widen them", what_, place.to_string());
  }

  void visit(Json& schema, const Place& place) {
    seen_.insert('#' + place.to_string());
    if (seen_.size() > kMostSubschemas) reject("{} has over {} parts", what_, format_count(kMostSubschemas));
    if (schema.is_boolean()) return;
    if (!schema.is_object()) reject("in {}, #{} must be an object", what_, place.to_string());
    for (const char* key : kUnenforced) {
      const bool is_off = std::string_view(key) == "uniqueItems" && schema.value(key, Json()) == false;
      if (schema.contains(key) && !is_off) refuse(place, key, "cannot be enforced; leave it out");
    }
    for (const char* key : {"$defs", "definitions", "properties"})
      visit_each(schema, place, key, Json::value_t::object);
    for (const char* key : {"anyOf", "oneOf", "allOf", "prefixItems"})
      visit_each(schema, place, key, Json::value_t::array);
    for (const char* key :
         {"items", "unevaluatedItems", "additionalProperties", "unevaluatedProperties", "propertyNames"}) {
      if (schema.contains(key)) visit(schema[key], place / key);
    }
    const auto* sole = std::ranges::find_if(kSoleKeywords, [&](const char* key) { return schema.contains(key); });
    sole != kSoleKeywords.end() ? check_sole(schema, place, *sole) : complete(schema, place);
  }

  void visit_each(Json& schema, const Place& place, const char* key, Json::value_t kind) {
    if (!schema.contains(key)) return;
    if (schema[key].type() != kind) refuse(place, key, fmt::format("must be an {}", Json(kind).type_name()));
    for (const auto& item : schema[key].items()) visit(item.value(), place / key / item.key());
  }

  void check_sole(Json& schema, const Place& place, const std::string& sole) {
    const auto refuse_beside = [&](const char* key) {
      if (key != sole && schema.contains(key)) refuse(place, key, fmt::format("cannot be enforced beside {}", sole));
    };
    for (const char* key : kSoleKeywords) {
      // Older versions of Pydantic write both.
      if (sole != "const" || schema.value(key, Json()) != Json::array({schema[sole]})) refuse_beside(key);
    }
    for (const TypedKeyword& keyword : kTypedKeywords) refuse_beside(keyword.name);
    const Json& value = schema[sole];
    if (sole == "$ref") references_.emplace_back(value.is_string() ? value.get<std::string>() : "", place);
    if (sole != "$ref" && sole != "const" && (!value.is_array() || value.empty()))
      refuse(place, sole, "must be a list that is not empty");
    if (sole == "oneOf" && schema.value("discriminator", Json()).is_object()) discriminated_.push_back(place);
    if (sole == "allOf" && value.size() > 1) refuse(place, sole, "cannot be enforced with several parts; merge them");
    if (!schema.contains("type")) return;
    if (sole == "$ref") refuse_beside("type");
    const auto fits = [&](const Json& one) {
      if (sole == "const" || sole == "enum") return suits_type(one, schema);
      return one.contains("type") && one["type"].is_string() && has_type(schema, one["type"].get<std::string>());
    };
    if (!(sole == "const" ? fits(value) : std::all_of(value.begin(), value.end(), fits)))
      refuse(place, sole, "must keep to the type beside it");
  }

  /// Spells out what XGrammar would otherwise take in another sense.
  void complete(Json& schema, const Place& place) {
    for (const auto& [key, type] : kTypedKeywords) {
      if (!schema.contains(key)) continue;
      if (!schema.contains("type")) schema["type"] = type;
      const std::string_view name = key;
      const bool is_count = (name.starts_with("min") || name.starts_with("max")) && type != std::string_view("number");
      if (is_count && (!schema[key].is_number_unsigned() || (name.starts_with("min") && schema[key] > kMostCount)))
        refuse(place, key, fmt::format("must be a whole number, and a minimum at most {}", format_count(kMostCount)));
    }
    if (!schema.contains("type")) return;
    for (const char* key : {"pattern", "format"}) {
      if (schema.contains(key) && !schema[key].is_string()) refuse(place, key, "must be a string");
    }
    if (has_type(schema, "integer")) clamp_bounds(schema);
    const NumberRange range = range_of(schema);
    const bool is_bounded = std::isfinite(range.low) || std::isfinite(range.high);
    if (schema.contains("multipleOf") && is_bounded && !std::isfinite(range.high - range.low))
      refuse(place, "multipleOf", "cannot be enforced beside one bound; give both, or none");
    if (has_type(schema, "number") && is_bounded && !schema.contains("multipleOf")) bounded_numbers_.push_back(place);
    budget_.spend(states_of_bounds(schema), what_);
    if (has_type(schema, "string")) complete_string(schema, place);
    const bool has_items =
        schema.contains("items") || schema.contains("prefixItems") || schema.contains("unevaluatedItems");
    if (has_type(schema, "array") && !has_items) schema["items"] = true;
    if (has_type(schema, "object")) complete_object(schema, place);
  }

  void complete_string(Json& schema, const Place& place) const {
    const std::string format = schema.value("format", "");
    // Pydantic gives its URLs these lengths.
    if (format == "uri" && !schema.contains("pattern")) {
      if (schema.value("minLength", 0) == 1) schema.erase("minLength");
      if (schema.value<uint64_t>("maxLength", 0) >= kLongestShortUrl) {
        schema.erase("maxLength");
        schema["pattern"] = short_url_pattern();
      }
    }
    if (const std::string own = pattern_of_format(format); !own.empty() && !schema.contains("pattern"))
      schema["pattern"] = own;
    if (schema.contains("pattern") || std::ranges::count(kSafeFormats, format) == 0) schema.erase("format");
    if (schema.contains("pattern")) {
      const std::string what = fmt::format("in {}, #{}/pattern", what_, place.to_string());
      schema["pattern"] =
          enforceable_pattern(schema["pattern"].get<std::string>(), what, PatternUse::json_string, budget_);
    }
    const auto least = schema.value<int64_t>("minLength", 0);
    const auto most = schema.value<uint64_t>("maxLength", UINT64_MAX);
    if (most > kMostCount) schema.erase("maxLength");  // which no context reaches
    if ((least > 0 || most <= kMostCount) && (schema.contains("pattern") || schema.contains("format")))
      refuse(place, least > 0 ? "minLength" : "maxLength", "cannot be enforced beside a pattern or a format");
  }

  void complete_object(Json& schema, const Place& place) const {
    const Json others = schema.value("additionalProperties", schema.value("unevaluatedProperties", Json(true)));
    const Json required = schema.value("required", Json::array());
    if (schema.contains("propertyNames") && (schema.contains("properties") || !required.empty()))
      refuse(place, "propertyNames", "cannot be enforced beside named properties");
    if (!schema.contains("properties")) schema["additionalProperties"] = others;
    if (!required.is_array() || !std::all_of(required.begin(), required.end(), std::mem_fn(&Json::is_string)))
      refuse(place, "required", "must be a list of names");
    for (const std::string name : required) {
      if (schema["properties"].contains(name)) continue;
      if (others == false) refuse(place, "required", fmt::format("names {}, which is not among the properties", name));
      // The copies of a large schema would multiply its size.
      if (others != true) refuse(place, "required", fmt::format("names {}; list it among the properties", name));
      schema["properties"][name] = true;
    }
    // The grammar has a rule for each property and each count.
    const auto listed = static_cast<int64_t>(schema.value("properties", Json::object()).size());
    for (const char* key : {"minProperties", "maxProperties"}) {
      if (schema.contains(key) && listed > kMostCountedProperties)
        refuse(place, key, fmt::format("cannot be enforced on over {} properties", kMostCountedProperties));
    }
    // A grammar cannot tell a new key from a repeated one.
    if (schema.value("minProperties", 0) > std::max<int64_t>(std::ssize(required), 1)) {
      if (schema["minProperties"] > listed) refuse(place, "minProperties", "cannot be enforced beyond the properties");
      schema["additionalProperties"] = false;
    }
  }

  std::string_view what_;
  StateBudget& budget_;
  std::set<std::string> seen_;
  std::vector<std::pair<std::string, Place>> references_;
  std::vector<Place> discriminated_;
  std::vector<Place> bounded_numbers_;
};

}  // namespace

std::string enforceable_schema(std::string_view schema, std::string_view what, StateBudget& budget) {
  // White space does not count, but reading is bounded too.
  const auto refuse_size = [&] { reject("{} is over {}; shorten it", what, format_bytes(kMostSchemaBytes)); };
  if (schema.size() > 8 * kMostSchemaBytes || parse_json(schema, what).dump().size() > kMostSchemaBytes) refuse_size();
  Json root = Json::parse(schema);
  SchemaCheck(what, budget).run(root);
  return root.dump();
}

}  // namespace octavo
