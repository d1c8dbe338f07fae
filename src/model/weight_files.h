#pragma once

// Parameters to and from safetensors files, under the names and in the layouts of the model's family.

#include <filesystem>

#include "model/model.h"

namespace octavo {

/// `values` are the model's weights, or anything laid out like them. Returns the file's checksum.
std::string save_parameters(Backend& backend, const Model& model, const FlatParameters& values,
                            const std::filesystem::path& file);

/// The files must hold every tensor of the model, and nothing else that matters.
void load_parameters(Backend& backend, const Model& model, const FlatParameters& values,
                     const std::vector<std::filesystem::path>& files);

}  // namespace octavo
