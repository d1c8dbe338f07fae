#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family qwen2() {
  const auto read = [](const ConfigFields& fields) {
    fields.expect("use_sliding_window", false);
    UniformConfig config = read_llama_style(fields, {.vocabulary = 151936, .context = 32768, .key_heads = 32});
    config.attention.qkv_bias = true;  // which no key announces
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
  };
  return {"qwen2", "Qwen2ForCausalLM", llama_weight_names(), read, write, /*imposes_tokenizer=*/true};
}

}  // namespace octavo::families
