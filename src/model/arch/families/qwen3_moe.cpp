#include <nlohmann/json.hpp>

#include "model/arch/mixture_style.h"

namespace octavo::families {

Family qwen3_moe() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig config =
        read_llama_style(fields, {.vocabulary = 151936, .context = 32768, .key_heads = 4, .intermediate_size = 6144});
    config.attention.qk_norm = QkNorm::before_rope;
    config.attention.qkv_bias = config.attention.out_bias = fields.flag("attention_bias", false);
    config.attention.window = fields.flag("use_sliding_window", false) ? read_window(fields, 4096) : 0;
    MixtureSpec mixture =
        read_mixture(fields, "num_experts", {128, 8}, fields.size("moe_intermediate_size", kLargestWidth, 768));
    mixture.router.renormalizes = fields.flag("norm_topk_prob", false);
    const int64_t step = fields.size("decoder_sparse_step", kMostLayers, 1);
    const std::vector<int32_t> dense = fields.ids("mlp_only_layers");
    return with_mixtures(config.stacked(), mixture, [&](int64_t layer) {
      return (layer + 1) % step == 0 && std::ranges::find(dense, layer) == dense.end();
    });
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    if (const MixtureSpec* mixture = write_mixture_style(config, "num_experts", out)) {
      out.update({{"moe_intermediate_size", mixture->expert.intermediate_size},
                  {"norm_topk_prob", mixture->router.renormalizes}});
    }
    for (size_t layer = 0; layer < config.layers.size(); ++layer) {
      if (config.layers[layer].mixture() == nullptr) out["mlp_only_layers"].push_back(layer);
    }
    const AttentionSpec& attention = config.layers.front().attention();
    out["attention_bias"] = attention.qkv_bias;
    if (attention.window > 0) out.update({{"use_sliding_window", true}, {"sliding_window", attention.window}});
  };
  return {"qwen3_moe", "Qwen3MoeForCausalLM",
          llama_weight_names({{"router", {"mlp.gate"}},
                              {"experts.up", {"mlp.experts.{}.gate_proj", "mlp.experts.{}.up_proj"}},
                              {"experts.down", {"mlp.experts.{}.down_proj"}}}),
          read, write};
}

}  // namespace octavo::families
