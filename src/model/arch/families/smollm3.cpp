#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family smollm3() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig uniform = read_llama_style(
        fields, {.vocabulary = 128256, .context = 32768, .key_heads = 4, .rope_theta = 2e6, .tied_embeddings = true});
    read_llama_biases(fields, uniform);
    const std::vector<int32_t> has_rope = fields.ids("no_rope_layers");  // 1 for a layer with RoPE, despite the name
    if (fields.has("no_rope_layers") && std::ssize(has_rope) < uniform.layers) {
      fields.refuse("no_rope_layers", "must have a 0 or a 1 for each layer");
    }
    const int64_t interval = fields.size("no_rope_layer_interval", kMostLayers, 4);
    const auto lacks_rope = [&](int64_t layer) {
      return has_rope.empty() ? (layer + 1) % interval == 0 : has_rope[layer] == 0;
    };
    ModelConfig config = with_windows(uniform, fields, read_window(fields, 0), [&](int64_t layer) {
      return lacks_rope(layer) && fields.flag("use_sliding_window", false);
    });
    for (int64_t layer = 0; layer < uniform.layers; ++layer) {
      if (lacks_rope(layer)) config.layers[layer].attention().rope = {};
    }
    return config;
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    UniformConfig uniform = UniformConfig::of(config);
    for (const LayerSpec& layer : config.layers) {
      out["no_rope_layers"].push_back(layer.attention().rope ? 1 : 0);
      if (layer.attention().rope) uniform.attention = layer.attention();
    }
    write_llama_style(uniform, out);
    write_llama_biases(uniform, out);
    write_optional_windows(config, out);
    out["pad_token_id"] = nullptr;  // or transformers assumes 128004, which the vocabulary may lack
  };
  return {"smollm3", "SmolLM3ForCausalLM", llama_weight_names(), read, write};
}

}  // namespace octavo::families
