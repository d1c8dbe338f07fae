#include "model/arch/llama_style.h"

#include <nlohmann/json.hpp>

namespace octavo {

UniformConfig read_llama_sizes(const ConfigFields& fields, const LlamaDefaults& defaults) {
  UniformConfig config{.model = {.vocabulary = defaults.vocabulary,
                                 .hidden_size = fields.size("hidden_size", kLargestWidth, defaults.hidden_size),
                                 .context = fields.size("max_position_embeddings", kLongestContext, defaults.context),
                                 .final_norm = {.epsilon = fields.positive("rms_norm_eps", defaults.epsilon)},
                                 .tied_embeddings = fields.flag("tie_word_embeddings", defaults.tied_embeddings),
                                 .asks_for_dropout = fields.number("attention_dropout", 0) > 0},
                       .layers = fields.size("num_hidden_layers", kMostLayers, defaults.layers),
                       .mlp = {fields.size("intermediate_size", kLargestWidth, defaults.intermediate_size)}};
  Heads& heads = config.attention.heads;
  heads.queries = fields.size("num_attention_heads", kMostHeads, defaults.heads);
  const bool ungrouped = defaults.key_heads == 0 || fields.is_null("num_key_value_heads");
  heads.keys = fields.size("num_key_value_heads", kMostHeads, ungrouped ? heads.queries : defaults.key_heads);
  heads.size = fields.size("head_dim", kLargestHeadSize,
                           defaults.head_size > 0 ? defaults.head_size : config.model.hidden_size / heads.queries);
  if (heads.queries % heads.keys != 0) fields.refuse("num_key_value_heads", "must divide \"num_attention_heads\"");
  if (heads.size % 2 != 0) fields.refuse("head_dim", "rotary positions need an even head size");
  return config;
}

RopeSpec read_whole_rope(const ConfigFields& fields, const nlohmann::json& parameters, const UniformConfig& config) {
  const ConfigFields rope = fields.derived(parameters, fields.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  if (rope.number("partial_rotary_factor", 1) != 1) rope.refuse("partial_rotary_factor", "must be 1 in this family");
  return read_rope(rope, config.attention.heads.size, config.model.context);
}

UniformConfig read_llama_style(const ConfigFields& fields, const LlamaDefaults& defaults) {
  fields.expect_one_of("hidden_act", {"silu", "swish"});
  UniformConfig config = read_llama_sizes(fields, defaults);
  config.attention.rope = read_whole_rope(fields, rope_parameters(fields, defaults.rope_theta), config);
  return config;
}

int64_t read_window(const ConfigFields& fields, int64_t usual) {
  return fields.is_null("sliding_window") ? 0 : fields.size("sliding_window", kLongestContext, usual);
}

ModelConfig with_windows(const UniformConfig& uniform, const ConfigFields& fields, int64_t window,
                         const std::function<bool(int64_t)>& slides) {
  ModelConfig config = uniform.stacked();
  const nlohmann::json types = fields.content().value("layer_types", nlohmann::json());
  const auto is_known = [](const nlohmann::json& type) {
    return type == "full_attention" || type == "sliding_attention";
  };
  if (!types.is_null() &&
      (!types.is_array() || types.size() != config.layers.size() || !std::all_of(types.begin(), types.end(), is_known)))
    fields.refuse("layer_types", R"(must be "full_attention" or "sliding_attention" for each layer)");
  for (int64_t layer = 0; layer < uniform.layers; ++layer) {
    if (types.is_null() ? slides(layer) : types[layer] == "sliding_attention")
      config.layers[layer].attention().window = window;
  }
  return config;
}

ModelConfig with_qwen_windows(const UniformConfig& uniform, const ConfigFields& fields) {
  const int64_t window = fields.flag("use_sliding_window", false) ? read_window(fields, 4096) : 0;
  const double first = fields.number("max_window_layers", 28);
  return with_windows(uniform, fields, window, [&](int64_t layer) { return static_cast<double>(layer) >= first; });
}

void write_windows(const ModelConfig& config, nlohmann::json& out) {
  for (const LayerSpec& layer : config.layers) {
    const int64_t window = layer.attention().window;
    out["layer_types"].push_back(window > 0 ? "sliding_attention" : "full_attention");
    if (window > 0) out["sliding_window"] = window;
  }
}

void write_optional_windows(const ModelConfig& config, nlohmann::json& out) {
  if (std::ranges::all_of(config.layers, [](const LayerSpec& layer) { return layer.attention().window == 0; })) return;
  write_windows(config, out);
  out["use_sliding_window"] = true;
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

void read_granite_factors(const ConfigFields& fields, UniformConfig& config) {
  config.model.embedding_multiplier = fields.positive("embedding_multiplier", 1);
  config.model.residual_multiplier = fields.positive("residual_multiplier", 1);
  config.model.logit_divisor = fields.positive("logits_scaling", 1);
  config.attention.scale = fields.positive("attention_multiplier", 1);
}

void write_granite_factors(const ModelConfig& config, nlohmann::json& out) {
  out.update({{"embedding_multiplier", config.embedding_multiplier},
              {"residual_multiplier", config.residual_multiplier},
              {"logits_scaling", config.logit_divisor},
              {"attention_multiplier", config.layers.front().attention().scale.value()}});
}

WeightNames llama_weight_names(const std::vector<WeightNames::Module>& changes) {
  WeightNames names{.optional_prefix = "model.",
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
  for (const WeightNames::Module& change : changes) {
    const auto found = std::ranges::find(names.modules, change.name, &WeightNames::Module::name);
    (found != names.modules.end() ? *found : names.modules.emplace_back()) = change;
  }
  return names;
}

}  // namespace octavo
