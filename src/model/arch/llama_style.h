#pragma once

// What Llama's config.json and weight names have in common with those of the families that copied them.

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
};

UniformConfig read_llama_style(const ConfigFields& fields, const LlamaDefaults& defaults);
void write_llama_style(const UniformConfig& config, nlohmann::json& out);

/// `attention_bias` and `mlp_bias`.
void read_llama_biases(const ConfigFields& fields, UniformConfig& config);
void write_llama_biases(const UniformConfig& config, nlohmann::json& out);

WeightNames llama_weight_names();

}  // namespace octavo
