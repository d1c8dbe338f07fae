#include "model/arch/linear_names.h"

#include <algorithm>

#include "core/error.h"

namespace octavo {

LinearNames::LinearNames(const ModelConfig& config) {
  for (const StoredWeight& weight : family_of(config).weights(config)) parts_[weight.parameter].push_back(weight);
}

void LinearNames::check(std::span<const std::string> patterns, std::string_view flag) const {
  std::vector<StoredWeight> linears;
  std::string examples;
  for (const auto& [parameter, parts] : parts_) {
    if (!parameter.starts_with("layers.") || !parameter.ends_with(".weight")) continue;
    linears.insert(linears.end(), parts.begin(), parts.end());
    if (!parameter.starts_with("layers.0.")) continue;
    for (const StoredWeight& part : parts) examples += (examples.empty() ? "" : ", ") + module_of(part);
  }
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(linears, [&](const StoredWeight& part) { return is_picked(part, {&pattern, 1}); }))
      continue;
    reject("{} '{}' names no linear layer in this model's blocks; write any whole parts of a name such as {}", flag,
           pattern, examples);
  }
}

std::string module_of(const StoredWeight& weight) { return weight.name.substr(0, weight.name.rfind('.')); }

bool is_picked(const StoredWeight& weight, std::span<const std::string> patterns) {
  const std::string name = "." + module_of(weight) + ".";
  return std::ranges::any_of(
      patterns, [&](const std::string& pattern) { return name.find("." + pattern + ".") != std::string::npos; });
}

}  // namespace octavo
