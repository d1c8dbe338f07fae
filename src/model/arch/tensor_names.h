#pragma once

// The names under which scales and health figures are saved, and so must be read back: "layers.3.down.input".

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

namespace octavo {

inline std::string layer_prefix(size_t layer) { return "layers." + std::to_string(layer) + "."; }

/// Nothing for the head.
inline std::optional<int64_t> block_of(const std::string& name) {
  constexpr std::string_view kPrefix = "layers.";
  return name.starts_with(kPrefix) ? std::optional<int64_t>(std::strtoll(name.c_str() + kPrefix.size(), nullptr, 10))
                                   : std::nullopt;
}

/// "layers.3.mlp", or "head".
inline std::string sublayer_of(const std::string& name) {
  const std::optional<int64_t> block = block_of(name);
  const bool in_mlp = name.find(".up.") != std::string::npos || name.find(".down.") != std::string::npos;
  return block ? layer_prefix(*block) + (in_mlp ? "mlp" : "attention") : "head";
}

inline bool is_gradient(const std::string& name) { return name.find(".grad") != std::string::npos; }

/// Of a scale's name, which for a gradient ends in its format.
inline std::string shown_name(const std::string& name) {
  return is_gradient(name) ? name.substr(0, name.rfind('.')) : name;
}

}  // namespace octavo
