#include "model/arch/llama_style.h"

#include <nlohmann/json.hpp>

namespace octavo {
namespace {

/// transformers 5 writes `rope_parameters`; 4 writes `rope_theta` and `rope_scaling`.
RopeSpec read_rope(const ConfigFields& fields, double usual_theta) {
  RopeSpec spec{fields.positive("rope_theta", usual_theta)};
  const auto expect_whole_heads = [](const ConfigFields& object) {
    if (object.number("partial_rotary_factor", 1) != 1) object.refuse("partial_rotary_factor", "must be 1");
  };
  expect_whole_heads(fields);
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (!fields.has(key)) continue;
    const ConfigFields rope = fields.object(key);
    expect_whole_heads(rope);
    spec.theta = rope.positive("rope_theta", spec.theta);
    const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
    rope.expect_one_of(type_key, {"default", "llama3"});
    if (rope.text(type_key, "default") == "default") continue;
    const RopeScaling scaling{rope.positive("factor"), rope.positive("low_freq_factor"),
                              rope.positive("high_freq_factor"),
                              rope.size("original_max_position_embeddings", kLongestContext)};
    if (scaling.high_frequency_factor <= scaling.low_frequency_factor) {
      rope.refuse("high_freq_factor", "must be above \"low_freq_factor\"");
    }
    spec.scaling = scaling;
  }
  return spec;
}

void write_rope(const RopeSpec& spec, nlohmann::json& out) {
  nlohmann::json rope{{"rope_type", "default"}, {"rope_theta", spec.theta}};
  if (const auto& scaling = spec.scaling) {
    rope.update({{"rope_type", "llama3"},
                 {"factor", scaling->factor},
                 {"low_freq_factor", scaling->low_frequency_factor},
                 {"high_freq_factor", scaling->high_frequency_factor},
                 {"original_max_position_embeddings", scaling->original_context}});
    out["rope_scaling"] = rope;
  }
  out.update({{"rope_theta", spec.theta}, {"rope_parameters", rope}});
}

}  // namespace

UniformConfig read_llama_style(const ConfigFields& fields, const LlamaDefaults& defaults) {
  fields.expect_one_of("hidden_act", {"silu", "swish"});
  UniformConfig config{.model = {.vocabulary = defaults.vocabulary,
                                 .hidden_size = fields.size("hidden_size", kLargestWidth),
                                 .context = fields.size("max_position_embeddings", kLongestContext, defaults.context),
                                 .final_norm = {.epsilon = fields.positive("rms_norm_eps", 1e-6)},
                                 .tied_embeddings = fields.flag("tie_word_embeddings", defaults.tied_embeddings),
                                 .asks_for_dropout = fields.number("attention_dropout", 0) > 0},
                       .layers = fields.size("num_hidden_layers", kMostLayers),
                       .mlp = {fields.size("intermediate_size", kLargestWidth)}};
  Heads& heads = config.attention.heads;
  heads.queries = fields.size("num_attention_heads", kMostHeads);
  const bool ungrouped = defaults.key_heads == 0 || fields.is_null("num_key_value_heads");
  heads.keys = fields.size("num_key_value_heads", kMostHeads, ungrouped ? heads.queries : defaults.key_heads);
  heads.size = fields.size("head_dim", kLargestHeadSize,
                           defaults.head_size > 0 ? defaults.head_size : config.model.hidden_size / heads.queries);
  if (!fields.lists_only("layer_types", "full_attention"))
    fields.refuse("layer_types", "Octavo implements only \"full_attention\"");
  if (heads.queries % heads.keys != 0) fields.refuse("num_key_value_heads", "must divide \"num_attention_heads\"");
  if (heads.size % 2 != 0) fields.refuse("head_dim", "rotary positions need an even head size");
  config.attention.rope = read_rope(fields, defaults.rope_theta);
  return config;
}

void write_llama_style(const UniformConfig& config, nlohmann::json& out) {
  const Heads& heads = config.attention.heads;
  write_rope(config.attention.rope.value_or(RopeSpec{}), out);
  out.update({{"hidden_size", config.model.hidden_size},
              {"num_hidden_layers", config.layers},
              {"num_attention_heads", heads.queries},
              {"num_key_value_heads", heads.keys},
              {"head_dim", heads.size},
              {"intermediate_size", config.mlp.intermediate_size},
              {"max_position_embeddings", config.model.context},
              {"hidden_act", "silu"},
              {"rms_norm_eps", config.model.final_norm.epsilon}});
}

void read_llama_biases(const ConfigFields& fields, UniformConfig& config) {
  config.attention.qkv_bias = config.attention.out_bias = fields.flag("attention_bias", false);
  config.mlp.bias = fields.flag("mlp_bias", false);
}

void write_llama_biases(const UniformConfig& config, nlohmann::json& out) {
  out.update({{"attention_bias", config.attention.qkv_bias}, {"mlp_bias", config.mlp.bias}});
}

WeightNames llama_weight_names() {
  return {.optional_prefix = "model.",
          .layer_prefix = "model.layers.",
          .modules = {{"embedding", {"model.embed_tokens"}},
                      {"final_norm", {"model.norm"}},
                      {"head", {"lm_head"}},
                      {"attention_norm", {"input_layernorm"}},
                      {"qkv", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
                      {"out", {"self_attn.o_proj"}},
                      {"query_norm", {"self_attn.q_norm"}},
                      {"key_norm", {"self_attn.k_norm"}},
                      {"mlp_norm", {"post_attention_layernorm"}},
                      {"up", {"mlp.gate_proj", "mlp.up_proj"}},
                      {"down", {"mlp.down_proj"}}}};
}

}  // namespace octavo
