#include <nlohmann/json.hpp>

#include "model/family.h"

namespace octavo {
namespace {

/// transformers 5 writes `rope_parameters`; 4 writes `rope_theta` and `rope_scaling`.
void read_rope(const ConfigFields& fields, ModelConfig& config) {
  config.rope_theta = fields.positive("rope_theta", config.rope_theta);
  const auto expect_whole_heads = [](const ConfigFields& object) {
    if (object.number("partial_rotary_factor", 1) != 1) object.refuse("partial_rotary_factor", "must be 1");
  };
  expect_whole_heads(fields);
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (!fields.has(key)) continue;
    const ConfigFields rope = fields.object(key);
    expect_whole_heads(rope);
    config.rope_theta = rope.positive("rope_theta", config.rope_theta);
    const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
    rope.expect_one_of(type_key, {"default", "llama3"});
    if (rope.text(type_key, "default") == "default") continue;
    const RopeScaling scaling{rope.positive("factor"), rope.positive("low_freq_factor"),
                              rope.positive("high_freq_factor"),
                              rope.size("original_max_position_embeddings", kLongestContext)};
    if (scaling.high_frequency_factor <= scaling.low_frequency_factor) {
      rope.refuse("high_freq_factor", "must be above \"low_freq_factor\"");
    }
    config.rope_scaling = scaling;
  }
}

ModelConfig read(const ConfigFields& fields) {
  fields.expect_one_of("hidden_act", {"silu", "swish"});
  ModelConfig config{.vocabulary = 32000,
                     .width = fields.size("hidden_size", kLargestWidth),
                     .layers = fields.size("num_hidden_layers", kMostLayers),
                     .mlp_width = fields.size("intermediate_size", kLargestWidth),
                     .context = fields.size("max_position_embeddings", kLongestContext, 2048),
                     .norm_epsilon = fields.positive("rms_norm_eps", 1e-6),
                     .attention_bias = fields.flag("attention_bias", false),
                     .mlp_bias = fields.flag("mlp_bias", false),
                     .tied_embeddings = fields.flag("tie_word_embeddings", false),
                     .asks_for_dropout = fields.number("attention_dropout", 0) > 0};
  Heads& heads = config.heads;
  heads.queries = fields.size("num_attention_heads", kMostHeads);
  heads.keys = fields.size("num_key_value_heads", kMostHeads, heads.queries);
  heads.size = fields.size("head_dim", kLargestHeadSize, config.width / heads.queries);
  if (config.width % heads.queries != 0) fields.refuse("num_attention_heads", "must divide \"hidden_size\"");
  if (heads.queries % heads.keys != 0) fields.refuse("num_key_value_heads", "must divide \"num_attention_heads\"");
  if (heads.size % 2 != 0) fields.refuse("head_dim", "rotary positions need an even head size");
  read_rope(fields, config);
  return config;
}

void write(const ModelConfig& config, nlohmann::json& out) {
  nlohmann::json rope{{"rope_type", "default"}, {"rope_theta", config.rope_theta}};
  if (const auto& scaling = config.rope_scaling) {
    rope.update({{"rope_type", "llama3"},
                 {"factor", scaling->factor},
                 {"low_freq_factor", scaling->low_frequency_factor},
                 {"high_freq_factor", scaling->high_frequency_factor},
                 {"original_max_position_embeddings", scaling->original_context}});
    out["rope_scaling"] = rope;
  }
  out.update({{"architectures", {"LlamaForCausalLM"}},
              {"hidden_size", config.width},
              {"num_hidden_layers", config.layers},
              {"num_attention_heads", config.heads.queries},
              {"num_key_value_heads", config.heads.keys},
              {"head_dim", config.heads.size},
              {"intermediate_size", config.mlp_width},
              {"max_position_embeddings", config.context},
              {"hidden_act", "silu"},
              {"rms_norm_eps", config.norm_epsilon},
              {"attention_bias", config.attention_bias},
              {"mlp_bias", config.mlp_bias},
              {"rope_theta", config.rope_theta},
              {"rope_parameters", rope}});
}

std::vector<StoredWeight> weights(const ModelConfig& config) {
  std::vector<StoredWeight> table{{"model.embed_tokens.weight", "embedding"}, {"model.norm.weight", "final_norm.gain"}};
  if (!config.tied_embeddings) table.push_back({"lm_head.weight", "head.weight"});
  const int64_t queries = config.heads.query_cols();
  const int64_t keys = config.heads.key_cols();
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string ours = "layers." + std::to_string(layer) + ".";
    const std::string theirs = "model." + ours;
    const auto linear = [&](const char* name, const char* parameter, bool bias, int64_t first = 0, int64_t count = 0) {
      table.push_back({theirs + name + ".weight", ours + parameter + ".weight", first, count});
      if (bias) table.push_back({theirs + name + ".bias", ours + parameter + ".bias", first, count});
    };
    table.push_back({theirs + "input_layernorm.weight", ours + "attention_norm.gain"});
    linear("self_attn.q_proj", "qkv", config.attention_bias, 0, queries);
    linear("self_attn.k_proj", "qkv", config.attention_bias, queries, keys);
    linear("self_attn.v_proj", "qkv", config.attention_bias, queries + keys, keys);
    linear("self_attn.o_proj", "out", config.attention_bias);
    table.push_back({theirs + "post_attention_layernorm.weight", ours + "mlp_norm.gain"});
    linear("mlp.gate_proj", "up", config.mlp_bias, 0, config.mlp_width);
    linear("mlp.up_proj", "up", config.mlp_bias, config.mlp_width, config.mlp_width);
    linear("mlp.down_proj", "down", config.mlp_bias);
  }
  return table;
}

}  // namespace

Family llama_family() { return {"llama", "model.", read, write, weights}; }

}  // namespace octavo
