#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family qwen2() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig config = read_llama_style(fields, {.vocabulary = 151936, .context = 32768, .key_heads = 32});
    config.attention.qkv_bias = true;  // which no key announces
    return with_qwen_windows(config, fields);
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
    write_optional_windows(config, out);
  };
  return {"qwen2", "Qwen2ForCausalLM", llama_weight_names(), read, write, /*imposes_tokenizer=*/true};
}

}  // namespace octavo::families
