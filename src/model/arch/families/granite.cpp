#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family granite() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig config = read_llama_style(fields, {});
    read_llama_biases(fields, config);
    config.model.embedding_multiplier = fields.positive("embedding_multiplier", 1);
    config.model.residual_multiplier = fields.positive("residual_multiplier", 1);
    config.model.logit_divisor = fields.positive("logits_scaling", 1);
    config.attention.scale = fields.positive("attention_multiplier", 1);
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    const UniformConfig uniform = UniformConfig::of(config);
    write_llama_style(uniform, out);
    write_llama_biases(uniform, out);
    out.update({{"embedding_multiplier", config.embedding_multiplier},
                {"residual_multiplier", config.residual_multiplier},
                {"logits_scaling", config.logit_divisor},
                {"attention_multiplier", uniform.attention.scale.value()}});
  };
  return {"granite", "GraniteForCausalLM", llama_weight_names(), read, write};
}

}  // namespace octavo::families
