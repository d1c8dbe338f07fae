#pragma once

// Parameters to and from safetensors files, under the names and in the layouts of the model's family.

#include <filesystem>

#include "model/hf/adapter.h"
#include "model/hf/quantization.h"
#include "model/hf/stored_matrix.h"
#include "model/model.h"

namespace octavo {

/// Where a model's weights are, and what turns them into real values.
struct WeightSource {
  std::vector<std::filesystem::path> files;
  std::optional<Quantization> quantization;
  std::vector<Adapter> adapters;
};

/// The open weights of a model. They read as real values: FP8 times its scales, with any adapters merged in FP32.
class WeightFiles {
 public:
  struct Entry {
    StoredWeight weight;
    StoredMatrix matrix;
    bool in_block;            ///< the weight of a linear layer within a transformer layer, that FP8 suits
    bool needs_fp32 = false;  ///< a router's bias or a loose weight, whose small differences count
  };

  /// Checks every name, shape and scale. The files must hold every tensor of the model, and nothing else that matters.
  WeightFiles(const ModelConfig& config, const WeightSource& source);

  /// Streams a parameter, or a window on it, to `to`, which has its shape and is BF16 or FP32. Waits for the device.
  void load(Backend& backend, const Parameter& parameter, const Tensor& to) const;

  bool has_fp32_matrices() const;
  /// Tells these weights from others by both ends of every tensor, and so reads little.
  std::string fingerprint() const;

  /// In the family's order.
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  TensorFiles tensors_;
  std::vector<AdapterFile> adapters_;
  std::vector<Entry> entries_;
};

/// Those that `values` has, under the names that the model's files give them.
std::vector<StoredWeight> trained_tensors(const Model& model, const FlatParameters& values);

/// `values` are the whole weights that the model trains, or anything laid out like them, or else like `share`, which
/// has only some. Returns the file's checksum.
std::string save_parameters(Backend& backend, const Model& model, const FlatParameters& values,
                            const std::filesystem::path& file, const ParameterLayout* share = nullptr);

/// Reads this rank's part of what save_parameters() wrote, to that file or to the shards that its index lists.
void load_parameters(Backend& backend, const Model& model, const FlatParameters& values,
                     const std::filesystem::path& file);
/// The same for the mean of several.
void load_mean_parameters(Backend& backend, const Model& model, const FlatParameters& values,
                          std::span<const std::filesystem::path> files);

}  // namespace octavo
