#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family phi3() {
  const auto read = [](const ConfigFields& fields) {
    fields.expect_one_of("hidden_act", {"silu", "swish"});
    UniformConfig config = read_llama_sizes(fields, {.vocabulary = 32064, .context = 4096, .epsilon = 1e-5});
    config.model.asks_for_dropout |= fields.number("resid_pdrop", 0) + fields.number("embd_pdrop", 0) > 0;
    nlohmann::json rope = rope_parameters(fields, 10000);
    rope["original_max_position_embeddings"] = fields.size("original_max_position_embeddings", kLongestContext, 4096);
    const char* type_key = rope.contains("rope_type") ? "rope_type" : "type";
    if (rope[type_key] == "su" || rope[type_key] == "yarn") rope[type_key] = "longrope";  // its first names
    config.attention.rope =
        read_rope(fields.derived(rope, "rope_scaling"), config.attention.heads.size, config.model.context);
    config.attention.window = read_window(fields, 0);
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    const UniformConfig uniform = UniformConfig::of(config);
    write_llama_style(uniform, out);
    const RopeSpec& rope = uniform.attention.rope.value();
    if (rope.original_context > 0) out["original_max_position_embeddings"] = rope.original_context;
    // transformers 4 takes just these three keys, and derives the rest from the two contexts.
    const double factor = static_cast<double>(config.context) / static_cast<double>(rope.original_context);
    if (rope.kind == RopeKind::longrope && rope.magnitude == longrope_magnitude(factor, rope.original_context)) {
      out["rope_scaling"] = {
          {"type", "longrope"}, {"short_factor", rope.short_factors}, {"long_factor", rope.long_factors}};
    }
    if (uniform.attention.window > 0) out["sliding_window"] = uniform.attention.window;
    out["pad_token_id"] = nullptr;  // or transformers assumes 32000, which the vocabulary may lack
  };
  const WeightNames names = llama_weight_names({{"qkv", {"self_attn.qkv_proj"}}, {"up", {"mlp.gate_up_proj"}}});
  return {"phi3", "Phi3ForCausalLM", names, read, write};
}

}  // namespace octavo::families
