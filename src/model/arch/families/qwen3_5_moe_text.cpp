#include <nlohmann/json.hpp>

#include "model/arch/hybrid_style.h"
#include "model/arch/mixture_style.h"

namespace octavo::families {

Family qwen3_5_moe_text() {
  const auto read = [](const ConfigFields& fields) {
    fields.expect_unset("mlp_only_layers");
    fields.expect("norm_topk_prob", true);
    const int64_t expert_size = fields.size("moe_intermediate_size", kLargestWidth, 512);
    MixtureSpec mixture = read_mixture(fields, "num_experts", {256, 8}, expert_size);
    mixture.shared_experts = 1;
    mixture.gated_shared_size = fields.size("shared_expert_intermediate_size", kLargestWidth, 512);
    return with_mixtures(read_hybrid_style(fields, {.key_heads = 2, .intermediate_size = expert_size}), mixture);
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    const MixtureSpec& mixture = *write_mixture_style(config, "num_experts", out);
    write_hybrid_style(config, out);
    out.erase("intermediate_size");
    out.update({{"moe_intermediate_size", mixture.expert.intermediate_size},
                {"shared_expert_intermediate_size", mixture.gated_shared_size}});
  };
  return {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM",
          hybrid_weight_names({{"router", {"mlp.gate"}},
                               {"experts.up", {"mlp.experts.{}.gate_proj", "mlp.experts.{}.up_proj"}},
                               {"experts.down", {"mlp.experts.{}.down_proj"}},
                               {"shared.up", {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"}},
                               {"shared.down", {"mlp.shared_expert.down_proj"}},
                               {"shared_gate", {"mlp.shared_expert_gate"}}}),
          read, write};
}

}  // namespace octavo::families
