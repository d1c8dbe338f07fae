#include "model/arch/linear_names.h"

#include <algorithm>

#include "core/error.h"

namespace octavo {

std::string module_of(const StoredWeight& weight) { return weight.name.substr(0, weight.name.rfind('.')); }

std::string kind_of(const StoredWeight& weight) {
  const std::string module = module_of(weight);
  return module.substr(module.rfind('.') + 1);
}

bool is_picked(const StoredWeight& weight, std::span<const std::string> patterns) {
  const std::string name = "." + module_of(weight) + ".";
  return std::ranges::any_of(
      patterns, [&](const std::string& pattern) { return name.find("." + pattern + ".") != std::string::npos; });
}

bool is_picked(const Parameter& weight, std::span<const std::string> patterns) {
  return std::ranges::any_of(weight.parts, [&](const StoredWeight& part) { return is_picked(part, patterns); });
}

void check_patterns(const ParameterLayout& layout, std::span<const std::string> patterns, std::string_view flag) {
  for (const std::string& pattern : patterns) {
    const auto picks = [&](const Parameter& one) {
      return one.role == Parameter::Role::linear && is_picked(one, {&pattern, 1});
    };
    if (std::ranges::any_of(layout.all(), picks)) continue;
    std::string examples;
    for (const StoredWeight& part : layout.stored()) {
      const Parameter& owner = layout.at(part.parameter);
      if (owner.role == Parameter::Role::linear && owner.layer == 0U)
        examples += (examples.empty() ? "" : ", ") + module_of(part);
    }
    reject("{} '{}' names no linear layer in this model's blocks; write any whole parts of a name such as {}", flag,
           pattern, examples);
  }
}

}  // namespace octavo
