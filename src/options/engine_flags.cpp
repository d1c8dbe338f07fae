#include "options/engine_flags.h"

#include "infer/schedule/step_plan.h"

namespace octavo {

void add_engine_flags(Flags& flags, EngineSettings& settings) {
  flags.section("Engine");
  flags.choice("cache-precision", settings.cache,
               {{"auto", Precision::automatic}, {"fp8", Precision::fp8}, {"bf16", Precision::bf16}},
               "Of the cached keys and values; auto is as --precision, or BF16 where FP8 would harm a small model");
  flags.integer("context", settings.context, {2, int64_t{1} << 22},
                "The most tokens of a prompt and its output; by default the model's");
  flags.integer("cache-tokens", settings.cache_tokens, {16, int64_t{1} << 30},
                "Tokens that the cache holds; by default most of a GPU's free memory");
  flags.integer("max-sequences", settings.sequences, {1, 16384}, "The most that run at once; each beam is one");
  flags.integer("step-tokens", settings.step_tokens, {16, 65536}, "The most tokens in one forward pass");
  flags.choice("share-prefixes", settings.share_prefixes, {{"on", true}, {"off", false}},
               "Let prompts that start alike share their cache pages");
  flags
      .path("draft", settings.draft,
            "For speculative decoding: ngram, a draft head, or a small model with the same tokenizer")
      .placeholder = "ngram|MODEL";
  flags.integer("draft-tokens", settings.draft_tokens, {1, kMostDraftTokens},
                "The most draft tokens that it proposes in a step");
  flags.needs("draft-tokens", "draft");
}

GenerationConfigFlag::GenerationConfigFlag(Flags& flags) {
  flags.choice("generation-config", is_on_, {{"on", true}, {"off", false}},
               "Take the sampling settings that are not given from the model's generation_config.json");
}

GenerationConfig GenerationConfigFlag::open(const ModelFolder& folder, EngineSettings& settings) const {
  GenerationConfig config = is_on_ ? GenerationConfig(folder) : GenerationConfig();
  settings.suppressed = config.suppressed();
  return config;
}

}  // namespace octavo
