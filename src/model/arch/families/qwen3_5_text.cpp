#include <nlohmann/json.hpp>

#include "model/arch/hybrid_style.h"

namespace octavo::families {

Family qwen3_5_text() {
  const auto read = [](const ConfigFields& fields) { return read_hybrid_style(fields, {.key_heads = 4}); };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
    write_hybrid_style(config, out);
  };
  return {"qwen3_5_text", "Qwen3_5ForCausalLM", hybrid_weight_names(), read, write};
}

}  // namespace octavo::families
