#pragma once

// What Qwen3.5's dense models and mixtures have in common: gated delta-nets among layers of gated attention.

#include "model/arch/llama_style.h"

namespace octavo {

/// With an MLP in every layer.
ModelConfig read_hybrid_style(const ConfigFields& fields, LlamaDefaults defaults);
/// All that Llama's keys leave out.
void write_hybrid_style(const ModelConfig& config, nlohmann::json& out);

WeightNames hybrid_weight_names(std::vector<WeightNames::Module> more = {});

}  // namespace octavo
