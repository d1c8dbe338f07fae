#include <nlohmann/json.hpp>

#include "model/arch/gemma_style.h"

namespace octavo::families {

Family gemma3_text() {
  const auto read = [](const ConfigFields& fields) {
    fields.expect_unset("attn_logit_softcapping");
    UniformConfig uniform = read_gemma_style(fields, 262208, 131072);
    uniform.attention.qk_norm = QkNorm::before_rope;
    uniform.model.logit_cap = read_cap(fields, "final_logit_softcapping", 0);
    const int64_t period = fields.size("sliding_window_pattern", kMostLayers, 6);
    ModelConfig config = with_windows(uniform, fields, fields.size("sliding_window", kLongestContext, 4096),
                                      [&](int64_t layer) { return (layer + 1) % period != 0; });
    const auto rope_of = [&](const char* type, double theta, bool is_scaled) {
      nlohmann::json rope{{"rope_theta", theta}};
      if (fields.has("rope_parameters") && fields.object("rope_parameters").has(type))
        rope.update(fields.object("rope_parameters").object(type).content());
      if (is_scaled && fields.has("rope_scaling")) rope.update(fields.object("rope_scaling").content());
      return read_whole_rope(fields, rope, uniform);
    };
    const RopeSpec global = rope_of("full_attention", fields.positive("rope_theta", 1e6), true);
    const RopeSpec local = rope_of("sliding_attention", fields.positive("rope_local_base_freq", 1e4), false);
    for (LayerSpec& layer : config.layers) layer.attention().rope = layer.attention().window > 0 ? local : global;
    return config;
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_gemma_style(config, out);
    for (const char* key : {"rope_parameters", "rope_scaling", "rope_theta"}) out.erase(key);
    for (const LayerSpec& layer : config.layers) {
      const RopeSpec& rope = layer.attention().rope.value();
      const bool slides = layer.attention().window > 0;
      out["rope_parameters"][slides ? "sliding_attention" : "full_attention"] = rope_parameters(rope);
      out[slides ? "rope_local_base_freq" : "rope_theta"] = rope.theta;
      if (!slides && rope.kind != RopeKind::plain) out["rope_scaling"] = rope_parameters(rope);
    }
  };
  return {"gemma3_text", "Gemma3ForCausalLM", gemma_weight_names(), read, write};
}

}  // namespace octavo::families
