#include "model/arch/config_fields.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/error.h"

namespace octavo {

ConfigFields::ConfigFields(const nlohmann::json& object, std::string source)
    : object_(object), source_(std::move(source)) {
  if (!object.is_object()) reject("{} holds a JSON {}, and must be an object", source_, object.type_name());
}

bool ConfigFields::has(const std::string& key) const { return object_.contains(key) && !object_[key].is_null(); }

bool ConfigFields::is_null(const std::string& key) const { return object_.contains(key) && object_[key].is_null(); }

bool ConfigFields::is_set(const std::string& key) const {
  return has(key) && object_[key] != false && !object_[key].empty();
}

std::vector<std::string> ConfigFields::keys() const {
  std::vector<std::string> keys;
  for (const auto& entry : object_.items()) keys.push_back(entry.key());
  return keys;
}

const nlohmann::json& ConfigFields::required(const std::string& key) const {
  if (!has(key)) reject("{} lacks \"{}\"; add it", source_, key);
  return object_[key];
}

void ConfigFields::refuse(const std::string& key, std::string_view problem) const {
  if (!has(key)) reject("{}: \"{}\" is left at its default, and {}", source_, key, problem);
  constexpr size_t kShown = 60;
  const std::string value = object_[key].dump(-1, ' ', true);
  reject("{}: \"{}\" is {}{}, and {}", source_, key, value.substr(0, kShown), value.size() > kShown ? "..." : "",
         problem);
}

int64_t ConfigFields::size(const std::string& key, int64_t largest, std::optional<int64_t> fallback) const {
  if (!has(key) && fallback) return *fallback;
  const double value = required(key).is_number() ? required(key).get<double>() : 0;
  if (value < 1 || value > static_cast<double>(largest) || value != std::floor(value)) {
    refuse(key, fmt::format("must be a whole number from 1 to {}", largest));
  }
  return static_cast<int64_t>(value);
}

std::vector<int64_t> ConfigFields::sizes(const std::string& key, size_t count, int64_t largest) const {
  const nlohmann::json& list = required(key);
  const auto is_size = [&](const nlohmann::json& item) {
    return item.is_number_unsigned() && item >= 1 && item <= largest;
  };
  if (!list.is_array() || list.size() != count || !std::all_of(list.begin(), list.end(), is_size)) {
    refuse(key, fmt::format("must list {} whole numbers from 1 to {}", count, largest));
  }
  return list.get<std::vector<int64_t>>();
}

double ConfigFields::number(const std::string& key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return *fallback;
  if (!required(key).is_number()) refuse(key, "must be a number");
  return required(key).get<double>();
}

double ConfigFields::positive(const std::string& key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value <= 0) refuse(key, "must be above zero");
  return value;
}

std::vector<double> ConfigFields::positives(const std::string& key, size_t count) const {
  const nlohmann::json& list = required(key);
  const auto is_positive = [](const nlohmann::json& item) { return item.is_number() && item > 0; };
  if (!list.is_array() || list.size() != count || !std::all_of(list.begin(), list.end(), is_positive))
    refuse(key, fmt::format("must list {} numbers above zero", count));
  return list.get<std::vector<double>>();
}

bool ConfigFields::flag(const std::string& key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!required(key).is_boolean()) refuse(key, "must be true or false");
  return required(key).get<bool>();
}

std::string ConfigFields::text(const std::string& key, std::optional<std::string> fallback) const {
  if (!has(key) && fallback) return *fallback;
  if (!required(key).is_string()) refuse(key, "must be a string");
  return required(key).get<std::string>();
}

std::vector<int32_t> ConfigFields::ids(const std::string& key) const {
  if (!has(key)) return {};
  std::vector<int32_t> ids;
  for (const nlohmann::json& id : required(key)) {  // a lone value iterates as itself
    if (id == -1) continue;                         // how some files say that there is none
    if (!id.is_number_unsigned() || id.get<uint64_t>() > INT32_MAX) refuse(key, "must be a token id or a list of them");
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

ConfigFields ConfigFields::object(const std::string& key) const { return derived(required(key), key); }

ConfigFields ConfigFields::derived(const nlohmann::json& object, const std::string& name) const {
  return {object, fmt::format("{}, \"{}\"", source_, name)};
}

void ConfigFields::expect_one_of(const std::string& key, std::initializer_list<std::string_view> supported) const {
  if (!has(key) || std::find(supported.begin(), supported.end(), text(key)) != supported.end()) return;
  std::string list;
  for (const std::string_view name : supported) list += fmt::format("{}\"{}\"", list.empty() ? "" : " or ", name);
  refuse(key, "Octavo implements only " + list);
}

void ConfigFields::expect(const std::string& key, bool supported) const {
  if (flag(key, supported) != supported) refuse(key, fmt::format("Octavo implements only {}", supported));
}

void ConfigFields::expect_unset(const std::string& key) const {
  if (is_set(key)) refuse(key, "Octavo does not implement it");
}

}  // namespace octavo
