#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family qwen3() {
  const auto read = [](const ConfigFields& fields) {
    fields.expect("use_sliding_window", false);
    UniformConfig config =
        read_llama_style(fields, {.vocabulary = 151936, .context = 32768, .key_heads = 32, .head_size = 128});
    config.attention.normed_heads = true;
    config.attention.qkv_bias = config.attention.out_bias = fields.flag("attention_bias", false);
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
    out["attention_bias"] = config.layers.front().attention().qkv_bias;
  };
  return {"qwen3", "Qwen3ForCausalLM", llama_weight_names(), read, write};
}

}  // namespace octavo::families
