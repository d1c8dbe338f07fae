#include <nlohmann/json.hpp>

#include "model/arch/mixture_style.h"

namespace octavo::families {

Family granitemoe() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig config = read_llama_style(fields, {});
    config.attention.qkv_bias = config.attention.out_bias = fields.flag("attention_bias", false);
    read_granite_factors(fields, config);
    return with_mixtures(config.stacked(), read_mixture(fields, "num_local_experts", {}, config.mlp.intermediate_size));
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_mixture_style(config, "num_local_experts", out);
    write_granite_factors(config, out);
    out["attention_bias"] = config.layers.front().attention().qkv_bias;
  };
  return {"granitemoe", "GraniteMoeForCausalLM",
          llama_weight_names({{"router", {"block_sparse_moe.router.layer"}},
                              {"experts.up", {"block_sparse_moe.input_linear"}},
                              {"experts.down", {"block_sparse_moe.output_linear"}}}),
          read, write};
}

}  // namespace octavo::families
