#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family qwen3() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig config =
        read_llama_style(fields, {.vocabulary = 151936, .context = 32768, .key_heads = 32, .head_size = 128});
    config.attention.qk_norm = QkNorm::before_rope;
    config.attention.qkv_bias = config.attention.out_bias = fields.flag("attention_bias", false);
    return with_qwen_windows(config, fields);
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
    write_optional_windows(config, out);
    out["attention_bias"] = config.layers.front().attention().qkv_bias;
  };
  return {"qwen3", "Qwen3ForCausalLM", llama_weight_names(), read, write};
}

}  // namespace octavo::families
