#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family olmo2() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig config = read_llama_style(fields, {.vocabulary = 50304, .epsilon = 1e-5});
    config.norms = NormPlacement::post;
    config.attention.qk_norm = QkNorm::across_heads;
    config.attention.qkv_bias = config.attention.out_bias = fields.flag("attention_bias", false);
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
    out.update({{"attention_bias", config.layers.front().attention().qkv_bias}, {"pad_token_id", nullptr}});
  };
  const WeightNames names = llama_weight_names(
      {{"attention_post_norm", {"post_attention_layernorm"}}, {"mlp_post_norm", {"post_feedforward_layernorm"}}});
  return {"olmo2", "Olmo2ForCausalLM", names, read, write};
}

}  // namespace octavo::families
