#pragma once

// Some text models are published inside a model that also reads images. Octavo runs the text model alone.

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <string>

#include "model/arch/config_fields.h"

namespace octavo {

/// The config.json that the text model would have by itself. Nothing if `config` is no wrapper's.
std::optional<nlohmann::json> unwrapped_config(const ConfigFields& config);

/// A tensor's name in the text model alone, or its adapter. Nothing for a tensor of the vision tower, or of Qwen's
/// layer for multi-token prediction.
std::optional<std::string> unwrapped_name(const std::string& name);
/// What transformers calls one of the text model's modules within the wrapper.
std::string wrapped_module(const std::string& module);

}  // namespace octavo
