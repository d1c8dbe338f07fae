#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family ministral() {
  const auto read = [](const ConfigFields& fields) {
    const UniformConfig config = read_llama_style(fields, {.context = 131072, .key_heads = 8});
    return with_windows(config, fields, read_window(fields, 4096), [](int64_t /*layer*/) { return true; });
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
    write_windows(config, out);
  };
  return {"ministral", "MinistralForCausalLM", llama_weight_names(), read, write};
}

}  // namespace octavo::families
