#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family mistral() {
  const auto read = [](const ConfigFields& fields) {
    if (fields.has("layer_types")) fields.refuse("layer_types", "Octavo gives every layer the same window");
    UniformConfig config = read_llama_style(fields, {.context = 131072, .key_heads = 8});
    if (!fields.is_null("sliding_window"))
      config.attention.window = fields.size("sliding_window", kLongestContext, 4096);
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
    const int64_t window = config.layers.front().attention().window;
    out["sliding_window"] = window > 0 ? nlohmann::json(window) : nlohmann::json();
  };
  return {"mistral", "MistralForCausalLM", llama_weight_names(), read, write};
}

}  // namespace octavo::families
