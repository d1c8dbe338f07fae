#include "model/arch/hybrid_style.h"

#include <nlohmann/json.hpp>

namespace octavo {
namespace {

DeltaShape read_delta_shape(const ConfigFields& fields) {
  const DeltaShape shape{fields.size("linear_num_key_heads", kMostHeads, 16),
                         fields.size("linear_num_value_heads", kMostHeads, 32),
                         fields.size("linear_key_head_dim", kLargestDeltaHead, 128),
                         fields.size("linear_value_head_dim", kLargestDeltaHead, 128),
                         fields.size("linear_conv_kernel_dim", kMostTaps, 4)};
  if (shape.value_heads % shape.key_heads != 0)
    fields.refuse("linear_num_key_heads", "must divide \"linear_num_value_heads\"");
  return shape;
}

/// Whether each layer is a delta-net.
std::vector<bool> read_recurrent_layers(const ConfigFields& fields, int64_t layers) {
  const nlohmann::json types = fields.content().value("layer_types", nlohmann::json());
  const auto is_known = [](const nlohmann::json& type) {
    return type == "full_attention" || type == "linear_attention";
  };
  if (!types.is_null() &&
      (!types.is_array() || std::ssize(types) != layers || !std::all_of(types.begin(), types.end(), is_known)))
    fields.refuse("layer_types", R"(must be "full_attention" or "linear_attention" for each layer)");
  const int64_t period = fields.size("full_attention_interval", kMostLayers, 4);
  std::vector<bool> recurs(layers);
  for (int64_t layer = 0; layer < layers; ++layer)
    recurs[layer] = types.is_null() ? (layer + 1) % period != 0 : types[layer] == "linear_attention";
  if (std::count(recurs.begin(), recurs.end(), false) == 0)
    fields.refuse(types.is_null() ? "full_attention_interval" : "layer_types", "must leave a layer of full attention");
  return recurs;
}

}  // namespace

ModelConfig read_hybrid_style(const ConfigFields& fields, LlamaDefaults defaults) {
  fields.expect_one_of("hidden_act", {"silu", "swish"});
  fields.expect_one_of("output_gate_type", {"silu", "swish"});
  fields.expect("attn_output_gate", true);
  defaults.vocabulary = 248320;
  defaults.context = 32768;
  defaults.head_size = 256;
  UniformConfig uniform = read_llama_sizes(fields, defaults);
  uniform.model.final_norm.zero_centred = true;
  AttentionSpec& attention = uniform.attention;
  // Text has the same position on all three axes of `mrope_section`, which makes it plain RoPE.
  nlohmann::json rope = rope_parameters(fields, defaults.rope_theta);
  rope.emplace("partial_rotary_factor", 0.25);
  attention.rope = read_rope(fields.derived(rope, "rope_parameters"), attention.heads.size, uniform.model.context);
  attention.qk_norm = QkNorm::before_rope;
  attention.qkv_bias = attention.out_bias = fields.flag("attention_bias", false);
  attention.has_gate = true;

  ModelConfig config = uniform.stacked();
  const DeltaNetSpec delta_net{read_delta_shape(fields)};
  const std::vector<bool> recurs = read_recurrent_layers(fields, uniform.layers);
  for (size_t layer = 0; layer < recurs.size(); ++layer) {
    if (recurs[layer]) config.layers[layer].mixer = delta_net;
  }
  return config;
}

void write_hybrid_style(const ModelConfig& config, nlohmann::json& out) {
  const AttentionSpec attention = config.attentions().front();
  const double share = attention.rope.value().rotated_share;
  out.update({{"attention_bias", attention.qkv_bias}, {"partial_rotary_factor", share}});
  out["rope_parameters"]["partial_rotary_factor"] = share;
  for (const LayerSpec& layer : config.layers)
    out["layer_types"].push_back(layer.delta_net() != nullptr ? "linear_attention" : "full_attention");
  const DeltaNetSpec* delta_net = config.delta_net();
  if (delta_net == nullptr) return;
  const DeltaShape& shape = delta_net->shape;
  out.update({{"linear_num_key_heads", shape.key_heads},
              {"linear_num_value_heads", shape.value_heads},
              {"linear_key_head_dim", shape.key_size},
              {"linear_value_head_dim", shape.value_size},
              {"linear_conv_kernel_dim", shape.taps}});
}

WeightNames hybrid_weight_names(std::vector<WeightNames::Module> more) {
  more.insert(more.begin(), {{"delta_in", {"linear_attn.in_proj_qkv", "linear_attn.in_proj_z"}},
                             {"delta_gates", {"linear_attn.in_proj_b", "linear_attn.in_proj_a"}},
                             {"filters", {"linear_attn.conv1d.weight"}},
                             {"log_rates", {"linear_attn.A_log"}},
                             {"step_biases", {"linear_attn.dt_bias"}},
                             {"delta_norm", {"linear_attn.norm"}},
                             {"delta_out", {"linear_attn.out_proj"}}});
  return llama_weight_names(more);
}

}  // namespace octavo
