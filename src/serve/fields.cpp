#include "serve/fields.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "core/log.h"
#include "io/json.h"
#include "serve/errors.h"
#include "serve/http/form.h"

namespace octavo::serve {
namespace {

using nlohmann::json;

constexpr int64_t kExactInDouble = int64_t{1} << 53;

json parse_body(std::string_view text) {
  try {
    return parse_json(text, "the body");
  } catch (const InputError& error) {
    const std::string_view message = error.what();
    reject("{}", message.substr(0, message.rfind("; ")));  // its remedy is for a file
  }
}

/// Some clients have only one type of number, and write 16.0.
bool is_whole(const json& value, int64_t lowest, int64_t highest) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::floor(number) && number >= static_cast<double>(lowest) &&
         number <= static_cast<double>(highest);
}

}  // namespace

bool Field::is_text() const { return value_->is_string(); }
bool Field::is_list() const { return value_->is_array(); }
bool Field::is_ids() const { return is_list() && !value_->empty() && value_->front().is_number(); }

const std::string& Field::text() const {
  if (!is_text()) refuse("must be a string");
  return value_->get_ref<const std::string&>();
}

bool Field::flag() const {
  if (!value_->is_boolean()) refuse("must be true or false");
  return value_->get<bool>();
}

double Field::real() const {
  if (!value_->is_number()) refuse("must be a number");
  return value_->get<double>();
}

int64_t Field::integer(int64_t lowest, int64_t highest) const {
  if (!is_whole(*value_, lowest, highest)) {
    refuse(fmt::format("must be a whole number from {} to {}", format_count(lowest), format_count(highest)));
  }
  return value_->get<int64_t>();
}

uint64_t Field::bits() const {
  if (is_whole(*value_, -kExactInDouble, kExactInDouble)) return static_cast<uint64_t>(value_->get<int64_t>());
  if (!value_->is_number_integer()) refuse("must be a whole number of 64 bits");
  return value_->get<uint64_t>();
}

std::vector<int32_t> Field::ids() const {
  if (!is_list()) refuse("must be a string or a list of token ids");
  std::vector<int32_t> ids;
  ids.reserve(value_->size());
  for (const json& id : *value_) {
    if (!is_whole(id, 0, INT32_MAX)) refuse(fmt::format("has no valid token id at index {}", ids.size()));
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

std::vector<Field> Field::items(size_t most) const {
  if (!is_list()) return {*this};
  if (value_->size() > most) refuse(fmt::format("may have at most {}", format_count(most, "item")));
  std::vector<Field> items;
  for (const json& item : *value_) items.emplace_back(item, fmt::format("{}[{}]", name_, items.size()));
  return items;
}

std::vector<Field> Field::list(size_t most) const {
  if (!is_list()) refuse("must be a list");
  return items(most);
}

std::string Field::ascii_json() const { return value_->dump(-1, ' ', true); }

std::string Field::word() const {
  if (is_whole(*value_, -kExactInDouble, kExactInDouble)) return std::to_string(value_->get<int64_t>());
  return is_text() ? text() : value_->dump();
}

std::vector<std::pair<std::string, std::string>> Field::texts_by_key() const {
  if (!value_->is_object()) refuse("must be a JSON object");
  std::vector<std::pair<std::string, std::string>> texts;
  for (const auto& entry : value_->items())
    texts.emplace_back(entry.key(), Field(entry.value(), name_ + "'s value").text());
  return texts;
}

std::vector<std::pair<std::string, Field>> Field::members(size_t most) const {
  if (!value_->is_object()) refuse("must be a JSON object");
  if (value_->size() > most) refuse(fmt::format("has more than {} keys", most));
  std::vector<std::pair<std::string, Field>> all;
  for (const auto& item : value_->items()) all.emplace_back(item.key(), Field(item.value(), name_ + '.' + item.key()));
  return all;
}

std::string Field::object_json() const {
  if (!value_->is_object()) refuse("must be a JSON object");
  return value_->dump();
}

void Field::refuse(std::string_view why) const {
  throw HttpError(400, fmt::format("{} {}", name_.empty() ? "the body" : name_, why), name_);
}

Fields::Fields(Field object) : object_(std::move(object)) {
  if (!object_.value_->is_object()) object_.refuse("must be a JSON object");
}

std::string Fields::name_of(std::string_view key) const {
  return fmt::format("{}{}{}", object_.name_, object_.name_.empty() ? "" : ".", key);
}

std::optional<Field> Fields::take(std::string_view key) {
  known_.push_back(key);
  const auto found = object_.value_->find(key);
  if (found == object_.value_->end() || found->is_null()) return std::nullopt;
  return Field(*found, name_of(key));
}

Field Fields::require(std::string_view key) {
  if (std::optional<Field> field = take(key)) return *std::move(field);
  throw HttpError(400, name_of(key) + " is missing", name_of(key));
}

bool Fields::flag(std::string_view key) {
  const std::optional<Field> field = take(key);
  return field && field->flag();
}

void Fields::ignore(std::initializer_list<std::string_view> keys) { known_.insert(known_.end(), keys); }

void Fields::only_neutral(std::string_view key, std::initializer_list<std::string_view> neutral) {
  const std::optional<Field> field = take(key);
  if (field && std::ranges::find(neutral, field->word()) == neutral.end()) {
    field->refuse("is not implemented, and would change the output; leave it out");
  }
}

void Fields::refuse_rest() const {
  for (auto entry = object_.value_->begin(); entry != object_.value_->end(); ++entry) {
    if (entry->is_null() || std::ranges::find(known_, entry.key()) != known_.end()) continue;
    Field(*entry, name_of(entry.key())).refuse("is not a known parameter; leave it out");
  }
}

Body::Body() : root_(std::make_unique<json>(json::value_t::object)) {}
Body::Body(std::string_view json) : root_(std::make_unique<nlohmann::json>(parse_body(json))) {}
Body::~Body() = default;

void Body::add_form(std::string_view form) {
  for (auto& [key, value] : read_form(form)) add(key, std::move(value));
}

void Body::add(const std::string& key, std::string value) {
  if (!root_->is_object()) return;  // `fields` refuses it
  json& place = (*root_)[key];
  if (!place.is_null() && !place.is_array()) place = json::array({std::move(place)});
  if (place.is_array()) {
    place.emplace_back(std::move(value));
  } else {
    place = std::move(value);
  }
}

Field Body::root(std::string name) const { return {*root_, std::move(name)}; }
Fields Body::fields() const { return Fields(root("")); }

}  // namespace octavo::serve
