#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family hunyuan_v1_dense() {
  const auto read = [](const ConfigFields& fields) {
    fields.expect_one_of("hidden_act", {"silu", "swish"});
    fields.expect("use_qk_norm", true);
    fields.expect("use_cla", false);
    fields.expect("mlp_bias", false);
    UniformConfig config = read_llama_sizes(fields, {.vocabulary = 290943, .epsilon = 1e-5});
    nlohmann::json parameters = rope_parameters(fields, 10000);
    if (parameters.contains("alpha")) parameters.emplace("factor", 1);
    RopeSpec rope = read_whole_rope(fields, parameters, config);
    if (rope.kind == RopeKind::dynamic) rope.alpha = fields.derived(parameters, "rope_parameters").number("alpha", 0);
    config.attention.rope = rope;
    config.attention.qk_norm = QkNorm::after_rope;
    config.attention.qkv_bias = config.attention.out_bias = fields.flag("attention_bias", false);
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
    out.update({{"attention_bias", config.layers.front().attention().qkv_bias},
                {"use_qk_norm", true},
                {"pad_token_id", nullptr}});
  };
  const WeightNames names =
      llama_weight_names({{"query_norm", {"self_attn.query_layernorm"}}, {"key_norm", {"self_attn.key_layernorm"}}});
  return {"hunyuan_v1_dense", "HunYuanDenseV1ForCausalLM", names, read, write};
}

}  // namespace octavo::families
