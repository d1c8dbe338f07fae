// Llama, and the families that share its names and nearly all of its config.

#include <nlohmann/json.hpp>

#include "model/arch/family.h"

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

/// What transformers assumes for keys that are absent. Zero means that it follows from other keys.
struct Defaults {
  int64_t vocabulary = 32000;
  int64_t context = 2048;
  int64_t key_heads = 0;
  int64_t head_size = 0;
};

ModelConfig read_shared(const ConfigFields& fields, const Defaults& defaults) {
  fields.expect_one_of("hidden_act", {"silu", "swish"});
  ModelConfig config{.vocabulary = defaults.vocabulary,
                     .width = fields.size("hidden_size", kLargestWidth),
                     .layers = fields.size("num_hidden_layers", kMostLayers),
                     .mlp_width = fields.size("intermediate_size", kLargestWidth),
                     .context = fields.size("max_position_embeddings", kLongestContext, defaults.context),
                     .norm_epsilon = fields.positive("rms_norm_eps", 1e-6),

                     .tied_embeddings = fields.flag("tie_word_embeddings", false),
                     .asks_for_dropout = fields.number("attention_dropout", 0) > 0};
  Heads& heads = config.heads;
  heads.queries = fields.size("num_attention_heads", kMostHeads);
  const bool ungrouped = defaults.key_heads == 0 || fields.is_null("num_key_value_heads");
  heads.keys = fields.size("num_key_value_heads", kMostHeads, ungrouped ? heads.queries : defaults.key_heads);
  heads.size = fields.size("head_dim", kLargestHeadSize,
                           defaults.head_size > 0 ? defaults.head_size : config.width / heads.queries);
  if (!fields.lists_only("layer_types", "full_attention"))
    fields.refuse("layer_types", "Octavo implements only \"full_attention\"");
  if (heads.queries % heads.keys != 0) fields.refuse("num_key_value_heads", "must divide \"num_attention_heads\"");
  if (heads.size % 2 != 0) fields.refuse("head_dim", "rotary positions need an even head size");
  read_rope(fields, config);
  return config;
}

ModelConfig read_llama(const ConfigFields& fields) {
  ModelConfig config = read_shared(fields, {});
  if (config.width % config.heads.queries != 0) fields.refuse("num_attention_heads", "must divide \"hidden_size\"");
  config.qkv_bias = config.out_bias = fields.flag("attention_bias", false);
  config.mlp_bias = fields.flag("mlp_bias", false);
  return config;
}

ModelConfig read_mistral(const ConfigFields& fields) {
  if (fields.has("layer_types")) fields.refuse("layer_types", "Octavo gives every layer the same window");
  ModelConfig config = read_shared(fields, {.context = 131072, .key_heads = 8});
  config.window = fields.is_null("sliding_window") ? 0 : fields.size("sliding_window", kLongestContext, 4096);
  return config;
}

ModelConfig read_qwen2(const ConfigFields& fields) {
  fields.expect("use_sliding_window", false);
  ModelConfig config = read_shared(fields, {151936, 32768, 32});
  config.qkv_bias = true;  // which no key announces
  return config;
}

ModelConfig read_qwen3(const ConfigFields& fields) {
  fields.expect("use_sliding_window", false);
  ModelConfig config = read_shared(fields, {151936, 32768, 32, 128});
  config.normed_heads = true;
  config.qkv_bias = config.out_bias = fields.flag("attention_bias", false);
  return config;
}

void write_shared(const ModelConfig& config, const char* architecture, nlohmann::json& out) {
  nlohmann::json rope{{"rope_type", "default"}, {"rope_theta", config.rope_theta}};
  if (const auto& scaling = config.rope_scaling) {
    rope.update({{"rope_type", "llama3"},
                 {"factor", scaling->factor},
                 {"low_freq_factor", scaling->low_frequency_factor},
                 {"high_freq_factor", scaling->high_frequency_factor},
                 {"original_max_position_embeddings", scaling->original_context}});
    out["rope_scaling"] = rope;
  }
  out.update({{"architectures", {architecture}},
              {"hidden_size", config.width},
              {"num_hidden_layers", config.layers},
              {"num_attention_heads", config.heads.queries},
              {"num_key_value_heads", config.heads.keys},
              {"head_dim", config.heads.size},
              {"intermediate_size", config.mlp_width},
              {"max_position_embeddings", config.context},
              {"hidden_act", "silu"},
              {"rms_norm_eps", config.norm_epsilon},

              {"rope_theta", config.rope_theta},
              {"rope_parameters", rope}});
}

void write_llama(const ModelConfig& config, nlohmann::json& out) {
  write_shared(config, "LlamaForCausalLM", out);
  out.update({{"attention_bias", config.qkv_bias}, {"mlp_bias", config.mlp_bias}});
}

void write_mistral(const ModelConfig& config, nlohmann::json& out) {
  write_shared(config, "MistralForCausalLM", out);
  out["sliding_window"] = config.window > 0 ? nlohmann::json(config.window) : nlohmann::json();
}

void write_qwen2(const ModelConfig& config, nlohmann::json& out) { write_shared(config, "Qwen2ForCausalLM", out); }

void write_qwen3(const ModelConfig& config, nlohmann::json& out) {
  write_shared(config, "Qwen3ForCausalLM", out);
  out["attention_bias"] = config.qkv_bias;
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
    linear("self_attn.q_proj", "qkv", config.qkv_bias, 0, queries);
    linear("self_attn.k_proj", "qkv", config.qkv_bias, queries, keys);
    linear("self_attn.v_proj", "qkv", config.qkv_bias, queries + keys, keys);
    linear("self_attn.o_proj", "out", config.out_bias);
    if (config.normed_heads) {
      table.push_back({theirs + "self_attn.q_norm.weight", ours + "query_norm.gain"});
      table.push_back({theirs + "self_attn.k_norm.weight", ours + "key_norm.gain"});
    }
    table.push_back({theirs + "post_attention_layernorm.weight", ours + "mlp_norm.gain"});
    linear("mlp.gate_proj", "up", config.mlp_bias, 0, config.mlp_width);
    linear("mlp.up_proj", "up", config.mlp_bias, config.mlp_width, config.mlp_width);
    linear("mlp.down_proj", "down", config.mlp_bias);
  }
  return table;
}

}  // namespace

Family llama_family() { return {"llama", "model.", read_llama, write_llama, weights}; }
Family mistral_family() { return {"mistral", "model.", read_mistral, write_mistral, weights}; }
Family qwen2_family() { return {"qwen2", "model.", read_qwen2, write_qwen2, weights}; }
Family qwen3_family() { return {"qwen3", "model.", read_qwen3, write_qwen3, weights}; }

}  // namespace octavo
