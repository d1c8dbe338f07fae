#include <nlohmann/json.hpp>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family ministral3() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig config = read_llama_style(
        fields, {.vocabulary = 131072, .context = 262144, .key_heads = 8, .head_size = 128, .epsilon = 1e-5});
    nlohmann::json parameters = rope_parameters(fields, 10000);
    if (!fields.has("rope_parameters") && !fields.has("rope_scaling")) {
      parameters = {{"rope_type", "yarn"},   {"rope_theta", 1e6},
                    {"factor", 16},          {"original_max_position_embeddings", 16384},
                    {"attention_factor", 1}, {"llama_4_scaling_beta", 0.1}};
    }
    RopeSpec rope = read_whole_rope(fields, parameters, config);
    const ConfigFields own = fields.derived(parameters, "rope_parameters");
    rope.query_growth = own.number("llama_4_scaling_beta");
    rope.original_context = own.size("original_max_position_embeddings", kLongestContext);
    if (rope.depends_on_length()) own.refuse("rope_type", "must not depend on the length in this family");
    config.attention.rope = rope;
    config.attention.window = read_window(fields, 0);
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    const UniformConfig uniform = UniformConfig::of(config);
    write_llama_style(uniform, out);
    for (const char* key : {"rope_parameters", "rope_scaling"}) {
      if (out.contains(key)) out[key]["llama_4_scaling_beta"] = uniform.attention.rope.value().query_growth;
    }
    if (uniform.attention.window > 0) out["sliding_window"] = uniform.attention.window;
    out["pad_token_id"] = nullptr;  // or transformers assumes 11, and never trains that token's embedding
  };
  return {"ministral3", "Ministral3ForCausalLM", llama_weight_names(), read, write};
}

}  // namespace octavo::families
