#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family mistral() {
  const auto read = [](const ConfigFields& fields) {
    const UniformConfig config = read_llama_style(fields, {.context = 131072, .key_heads = 8});
    return with_windows(config, fields, read_window(fields, 4096), [](int64_t /*layer*/) { return true; });
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
    const int64_t window = config.layers.front().attention().window;
    out["sliding_window"] = window > 0 ? nlohmann::json(window) : nlohmann::json();
    const auto differs = [&](const LayerSpec& layer) { return layer.attention().window != window; };
    if (std::ranges::any_of(config.layers, differs)) write_windows(config, out);
  };
  return {"mistral", "MistralForCausalLM", llama_weight_names(), read, write};
}

}  // namespace octavo::families
