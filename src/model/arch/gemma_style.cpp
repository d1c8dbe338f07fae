#include "model/arch/gemma_style.h"

#include <nlohmann/json.hpp>

namespace octavo {

UniformConfig read_gemma_style(const ConfigFields& fields, int64_t vocabulary, int64_t context) {
  fields.expect_one_of("hidden_activation", {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"});
  fields.expect("use_bidirectional_attention", false);
  // Published configs leave out whatever equals these.
  UniformConfig config = read_llama_sizes(fields, {.vocabulary = vocabulary,
                                                   .context = context,
                                                   .key_heads = 4,
                                                   .head_size = 256,
                                                   .tied_embeddings = true,
                                                   .hidden_size = 2304,
                                                   .intermediate_size = 9216,
                                                   .layers = 26,
                                                   .heads = 8});
  config.model.final_norm.zero_centred = true;
  config.model.embedding_multiplier = std::sqrt(static_cast<double>(config.model.hidden_size));
  config.norms = NormPlacement::both;
  config.mlp.activation = ActivationKind::geglu;
  config.attention.scale = 1 / std::sqrt(fields.size("query_pre_attn_scalar", kLargestWidth, 256));
  config.attention.qkv_bias = config.attention.out_bias = fields.flag("attention_bias", false);
  return config;
}

double read_cap(const ConfigFields& fields, const std::string& key, double usual) {
  if (fields.has(key)) return fields.positive(key);
  return fields.is_null(key) ? 0 : usual;
}

void write_gemma_style(const ModelConfig& config, nlohmann::json& out) {
  const UniformConfig uniform = UniformConfig::of(config);
  write_llama_style(uniform, out);
  write_windows(config, out);
  out.erase("hidden_act");
  const auto cap = [](double value) { return value > 0 ? nlohmann::json(value) : nlohmann::json(); };
  out.update({{"hidden_activation", "gelu_pytorch_tanh"},
              {"query_pre_attn_scalar", std::llround(std::pow(uniform.attention.scale.value(), -2))},
              {"attention_bias", uniform.attention.qkv_bias},
              {"attn_logit_softcapping", cap(uniform.attention.cap)},
              {"final_logit_softcapping", cap(config.logit_cap)}});
}

WeightNames gemma_weight_names() {
  return llama_weight_names({{"attention_post_norm", {"post_attention_layernorm"}},
                             {"mlp_norm", {"pre_feedforward_layernorm"}},
                             {"mlp_post_norm", {"post_feedforward_layernorm"}}});
}

}  // namespace octavo
