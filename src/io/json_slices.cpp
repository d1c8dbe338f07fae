#include "io/json_slices.h"

#include <nlohmann/json.hpp>

namespace octavo {

void JsonNesting::take(char byte) {
  if (is_escaped_) {
    is_escaped_ = false;
  } else if (byte == '"') {
    is_in_string_ = !is_in_string_;
  } else if (is_in_string_) {
    is_escaped_ = byte == '\\';
  } else if (byte == '{' || byte == '[') {
    ++depth_;
  } else if (byte == '}' || byte == ']') {
    --depth_;
  }
}

std::vector<std::string_view> json_slices(std::string_view container) {
  constexpr std::string_view kBlank = " \t\r\n";
  std::vector<std::string_view> slices;
  JsonNesting nesting;
  size_t begin = container.find_first_of("{[");
  for (size_t at = begin; at < container.size(); ++at) {
    const char byte = container[at];
    nesting.take(byte);
    const bool divides = nesting.depth() == 1 && !nesting.is_in_string() && (byte == ',' || byte == ':');
    if (!divides && nesting.depth() > 0) continue;
    const size_t first = container.find_first_not_of(kBlank, begin + 1);
    if (first < at) slices.push_back(container.substr(first, container.find_last_not_of(kBlank, at - 1) + 1 - first));
    if (!divides) break;
    begin = at;
  }
  return slices;
}

std::string_view json_member(std::string_view object, std::string_view key) {
  const std::vector<std::string_view> slices = json_slices(object);
  std::string_view value;  // the last of a repeated key, as in a parsed tree
  for (size_t index = 0; index + 1 < slices.size(); index += 2) {
    if (nlohmann::json::parse(slices[index]).get_ref<const std::string&>() == key) value = slices[index + 1];
  }
  return value;
}

}  // namespace octavo
