#pragma once

// What Gemma 2 and 3 have in common: zero-centred norms around each sublayer, GeGLU, and scaled embeddings.

#include "model/arch/llama_style.h"

namespace octavo {

/// All but RoPE, the windows and the soft caps. The two sizes are the defaults.
UniformConfig read_gemma_style(const ConfigFields& fields, int64_t vocabulary, int64_t context);
/// 0 where it is null.
double read_cap(const ConfigFields& fields, const std::string& key, double usual);
void write_gemma_style(const ModelConfig& config, nlohmann::json& out);

WeightNames gemma_weight_names();

}  // namespace octavo
