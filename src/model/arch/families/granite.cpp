#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family granite() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig config = read_llama_style(fields, {});
    read_llama_biases(fields, config);
    read_granite_factors(fields, config);
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    const UniformConfig uniform = UniformConfig::of(config);
    write_llama_style(uniform, out);
    write_llama_biases(uniform, out);
    write_granite_factors(config, out);
  };
  return {"granite", "GraniteForCausalLM", llama_weight_names(), read, write};
}

}  // namespace octavo::families
