#include "text/tokenizer/tokenizer_source.h"

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace octavo {

using nlohmann::json;

const json& field_of(const json& object, const char* key) {
  static const json absent;
  return object.contains(key) ? object[key] : absent;
}

std::string type_of(const json& part) { return part.is_null() ? "null" : part.at("type").get<std::string>(); }

void TokenizerSource::malformed(std::string_view cause) const {
  reject("{} is not a valid tokenizer.json: {}; check the path, or copy the file again", name, cause);
}

void TokenizerSource::unsupported(std::string_view what) const {
  reject("{}: {} is not supported; use a BPE tokenizer without it, or train one with --vocab", name, what);
}

void TokenizerSource::check_unset(const json& object, std::string_view owner,
                                  std::initializer_list<const char*> keys) const {
  for (const char* key : keys) {
    const json& value = field_of(object, key);
    const bool empty = value.is_string() && value.get<std::string_view>().empty();
    if (value.is_null() || value == false || value == 0 || empty) continue;
    unsupported(fmt::format("`{}`: {} in {}", key, value.dump(), owner));
  }
}

}  // namespace octavo
