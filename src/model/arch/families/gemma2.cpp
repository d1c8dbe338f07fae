#include <nlohmann/json.hpp>

#include "model/arch/gemma_style.h"

namespace octavo::families {

Family gemma2() {
  const auto read = [](const ConfigFields& fields) {
    UniformConfig config = read_gemma_style(fields, 256000, 8192);
    config.attention.rope = read_whole_rope(fields, rope_parameters(fields, 10000), config);
    config.attention.cap = read_cap(fields, "attn_logit_softcapping", 50);
    config.model.logit_cap = read_cap(fields, "final_logit_softcapping", 30);
    return with_windows(config, fields, read_window(fields, 4096), [](int64_t layer) { return layer % 2 == 0; });
  };
  return {"gemma2", "Gemma2ForCausalLM", gemma_weight_names(), read, write_gemma_style};
}

}  // namespace octavo::families
