#include <nlohmann/json.hpp>

#include "model/arch/mixture_style.h"

namespace octavo::families {
namespace {

ModelConfig read_hy_v3(const ConfigFields& fields) {
  UniformConfig config = read_llama_style(fields, {.vocabulary = 120832,
                                                   .context = 131072,
                                                   .key_heads = 8,
                                                   .head_size = 128,
                                                   .rope_theta = 11158840,
                                                   .epsilon = 1e-5,
                                                   .intermediate_size = 13312});
  config.model.initial_deviation = 0.006;
  config.attention.qk_norm = QkNorm::before_rope;
  fields.expect("mlp_bias", false);
  read_llama_biases(fields, config);
  MixtureSpec mixture =
      read_mixture(fields, "num_experts", {192, 8}, fields.size("moe_intermediate_size", kLargestWidth, 1536));
  mixture.router.scores = RouterScores::sigmoid;
  mixture.router.factor = static_cast<float>(fields.positive("router_scaling_factor", 2.826));
  mixture.has_choice_bias = true;
  mixture.shared_experts = fields.size("num_shared_experts", kMostExperts, 1);

  const nlohmann::json types = fields.content().value("mlp_layer_types", nlohmann::json());
  const auto is_known = [](const nlohmann::json& type) { return type == "dense" || type == "sparse"; };
  if (!types.is_null() &&
      (!types.is_array() || std::ssize(types) != config.layers || !std::all_of(types.begin(), types.end(), is_known)))
    fields.refuse("mlp_layer_types", R"(must be "dense" or "sparse" for each layer)");
  return with_mixtures(config.stacked(), mixture,
                       [&](int64_t layer) { return types.is_null() ? layer > 0 : types[layer] == "sparse"; });
}

void write_hy_v3(const ModelConfig& config, nlohmann::json& out) {
  if (const MixtureSpec* mixture = write_mixture_style(config, "num_experts", out)) {
    out.update({{"moe_intermediate_size", mixture->expert.intermediate_size},
                {"router_scaling_factor", mixture->router.factor},
                {"num_shared_experts", mixture->shared_experts}});
  }
  write_llama_biases(UniformConfig::of(config), out);
  for (const LayerSpec& layer : config.layers)
    out["mlp_layer_types"].push_back(layer.mixture() != nullptr ? "sparse" : "dense");
}

}  // namespace

Family hy_v3() {
  WeightNames names = llama_weight_names({{"router", {"mlp.router.gate"}},
                                          {"choice_bias", {"mlp.expert_bias"}},
                                          {"experts.up", {"mlp.experts.{}.gate_proj", "mlp.experts.{}.up_proj"}},
                                          {"experts.down", {"mlp.experts.{}.down_proj"}},
                                          {"shared.up", {"mlp.shared_mlp.gate_proj", "mlp.shared_mlp.up_proj"}},
                                          {"shared.down", {"mlp.shared_mlp.down_proj"}}});
  names.has_prediction_layer = true;
  return {"hy_v3", "HYV3ForCausalLM", names, read_hy_v3, write_hy_v3};
}

}  // namespace octavo::families
