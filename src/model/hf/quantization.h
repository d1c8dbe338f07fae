#pragma once

// The formats of published FP8 checkpoints: what a config announces, and the scales that go with it.

#include <filesystem>

#include "model/hf/block_scales.h"
#include "model/hf/tensor_files.h"

namespace octavo {

struct Quantization {
  std::string file;                      ///< that announces it
  std::vector<std::string> scale_names;  ///< that a weight's scale may have within its module
  std::vector<ScaleBlock> blocks;        ///< that a weight may have
  bool input_scales = false;
  bool cache_scales = false;  ///< of keys and values
};

/// Nothing for a model that is not quantized. Any method but FP8 is refused by name.
std::optional<Quantization> read_quantization(const std::filesystem::path& folder);

/// Takes the scales of an FP8 matrix from `files`, and drops those of its activations, which Octavo finds itself.
BlockScales take_scales(const Quantization& quantization, const FileTensor& weight, TensorFiles& files);

/// Whether `name` is a scale of keys or values that the format provides for.
bool is_cache_scale(const Quantization& quantization, std::string_view name);

}  // namespace octavo
