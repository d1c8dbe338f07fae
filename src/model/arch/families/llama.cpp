#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family llama() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig config = read_llama_style(fields, {});
    if (config.model.hidden_size % config.attention.heads.queries != 0) {
      fields.refuse("num_attention_heads", "must divide \"hidden_size\"");
    }
    read_llama_biases(fields, config);
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
    write_llama_biases(UniformConfig::of(config), out);
  };
  return {"llama", "LlamaForCausalLM", llama_weight_names(), read, write};
}

}  // namespace octavo::families
