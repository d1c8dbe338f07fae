#pragma once

// What Llama's config.json and weight names have in common with those of the families that copied them.

#include <functional>

#include "model/arch/family.h"

namespace octavo {

/// What transformers assumes for keys that are absent. Zero means that it follows from other keys.
struct LlamaDefaults {
  int64_t vocabulary = 32000;
  int64_t context = 2048;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  double rope_theta = 10000;
  bool tied_embeddings = false;
  double epsilon = 1e-6;
  // Without these, the key is required.
  std::optional<int64_t> hidden_size;
  std::optional<int64_t> intermediate_size;
  std::optional<int64_t> layers;
  std::optional<int64_t> heads;
};

/// With RoPE on whole heads, and no windows.
UniformConfig read_llama_style(const ConfigFields& fields, const LlamaDefaults& defaults);
/// The same, less RoPE, the activation and `layer_types`.
UniformConfig read_llama_sizes(const ConfigFields& fields, const LlamaDefaults& defaults);
void write_llama_style(const UniformConfig& config, nlohmann::json& out);

/// `parameters` are as rope_parameters() gives them. Refuses a partial one.
RopeSpec read_whole_rope(const ConfigFields& fields, const nlohmann::json& parameters, const UniformConfig& config);

/// `sliding_window`, or 0 where that is null.
int64_t read_window(const ConfigFields& fields, int64_t usual);
/// Gives `window` to the layers that `layer_types` marks, or without it to those that `slides` picks.
ModelConfig with_windows(const UniformConfig& uniform, const ConfigFields& fields, int64_t window,
                         const std::function<bool(int64_t layer)>& slides);
/// As Qwen has them: under `use_sliding_window`, from the layer `max_window_layers` on.
ModelConfig with_qwen_windows(const UniformConfig& uniform, const ConfigFields& fields);
/// `sliding_window` and `layer_types`.
void write_windows(const ModelConfig& config, nlohmann::json& out);
/// The same under `use_sliding_window`, if a layer has one.
void write_optional_windows(const ModelConfig& config, nlohmann::json& out);

/// `attention_bias` and `mlp_bias`.
void read_llama_biases(const ConfigFields& fields, UniformConfig& config);
void write_llama_biases(const UniformConfig& config, nlohmann::json& out);

/// Granite's four multipliers.
void read_granite_factors(const ConfigFields& fields, UniformConfig& config);
void write_granite_factors(const ModelConfig& config, nlohmann::json& out);

/// `changes` replace the modules of their names, or else come last.
WeightNames llama_weight_names(const std::vector<WeightNames::Module>& changes = {});

}  // namespace octavo
