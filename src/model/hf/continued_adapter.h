#pragma once

// A saved adapter as the start of further training.

#include "model/hf/model_folder.h"

namespace octavo {

/// The settings under which training has the same parameters as the folder's adapter. Nothing if it adapts the head,
/// which training cannot.
std::optional<LoraSettings> lora_settings_of(const ModelFolder& folder);

/// Whether two settings adapt the same layers of this model in the same way.
bool are_alike(const LoraSettings& first, const LoraSettings& second, const ModelConfig& config);

/// Sets the adapters of a model with those settings.
void load_adapter(Backend& backend, const Model& model, const Adapter& adapter);

}  // namespace octavo
