#include <nlohmann/json.hpp>

#include "model/arch/mixture_style.h"

namespace octavo::families {

Family mixtral() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig config =
        read_llama_style(fields, {.context = 131072, .key_heads = 8, .rope_theta = 1e6, .epsilon = 1e-5});
    config.attention.window = read_window(fields, 0);
    if (fields.number("router_jitter_noise", 0) != 0) fields.refuse("router_jitter_noise", "Octavo implements only 0");
    return with_mixtures(config.stacked(), read_mixture(fields, "num_local_experts", {}, config.mlp.intermediate_size));
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_mixture_style(config, "num_local_experts", out);
    const int64_t window = config.layers.front().attention().window;
    out["sliding_window"] = window > 0 ? nlohmann::json(window) : nlohmann::json();
  };
  return {"mixtral", "MixtralForCausalLM",
          llama_weight_names({{"router", {"block_sparse_moe.gate"}},
                              {"experts.up", {"block_sparse_moe.experts.{}.w1", "block_sparse_moe.experts.{}.w3"}},
                              {"experts.down", {"block_sparse_moe.experts.{}.w2"}}}),
          read, write};
}

}  // namespace octavo::families
