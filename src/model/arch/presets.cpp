#include "model/arch/presets.h"

#include <algorithm>

#include "model/arch/mixture_style.h"

namespace octavo {
namespace {

ModelConfig minigpt() {
  const UniformConfig config{.model = {.family = "gpt2",
                                       .vocabulary = 96,
                                       .hidden_size = 768,
                                       .context = 256,
                                       .final_norm = {NormKind::layer},
                                       .learned_positions = true},
                             .layers = 4,
                             .attention = {.heads = {12, 12, 64}, .rope = {}, .qkv_bias = true, .out_bias = true},
                             .mlp = {3072, ActivationKind::gelu, true}};
  return config.stacked();
}

ModelConfig llama_like(const ModelConfig& model, int64_t layers, Heads heads, int64_t mlp, double rope_theta = 10000) {
  return UniformConfig{model, layers, {heads, RopeSpec{rope_theta}}, {mlp}}.stacked();
}

ModelConfig llama_1b() {
  return llama_like({.vocabulary = 128256, .hidden_size = 2048, .tied_embeddings = true}, 16, {32, 8, 64}, 8192,
                    500000);
}

ModelConfig llama_8b(int64_t layers, int64_t vocabulary) {
  return llama_like({.vocabulary = vocabulary, .hidden_size = 4096}, layers, {32, 8, 128}, 14336, 500000);
}

ModelConfig qwen3_30b_a3b(int64_t layers, int64_t vocabulary) {
  const UniformConfig dense{
      .model = {.family = "qwen3_moe", .vocabulary = vocabulary, .hidden_size = 2048, .final_norm = {.epsilon = 1e-6}},
      .layers = layers,
      .attention = {.heads = {32, 4, 128}, .rope = RopeSpec{1e6}, .qk_norm = QkNorm::before_rope},
      .mlp = {6144}};
  return with_mixtures(dense.stacked(), {.router = {128, 8}, .expert = {768}});
}

ModelConfig qwen3_5_9b(int64_t layers, int64_t vocabulary) {
  const UniformConfig uniform{.model = {.family = "qwen3_5_text",
                                        .vocabulary = vocabulary,
                                        .hidden_size = 4096,
                                        .final_norm = {.epsilon = 1e-6, .zero_centred = true}},
                              .layers = layers,
                              .attention = {.heads = {16, 4, 256},
                                            .rope = RopeSpec{.theta = 1e7, .rotated_share = 0.25},
                                            .qk_norm = QkNorm::before_rope,
                                            .has_gate = true},
                              .mlp = {12288}};
  ModelConfig config = uniform.stacked();
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer % 4 < 3) config.layers[layer].mixer = DeltaNetSpec{{16, 32, 128, 128, 4}};
  }
  return config;
}

}  // namespace

const std::vector<Preset>& presets() {
  static const std::vector<Preset> all{
      {"tiny", llama_like({.vocabulary = 8192, .hidden_size = 128}, 2, {4, 4, 32}, 384), 128, 16},
      {"mini", llama_like({.vocabulary = 8192, .hidden_size = 256}, 4, {4, 4, 64}, 768), 256, 32},
      {"compact", llama_like({.vocabulary = 8192, .hidden_size = 384}, 6, {6, 6, 64}, 1024), 512, 32},
      {"small", llama_like({.vocabulary = 8192, .hidden_size = 512}, 8, {8, 8, 64}, 1536), 512, 32},
      {"medium", llama_like({.vocabulary = 8192, .hidden_size = 768}, 12, {6, 6, 128}, 2048), 1024, 32},
      {"large", llama_like({.vocabulary = 8192, .hidden_size = 1024}, 24, {8, 8, 128}, 2816), 2048, 8, 8},
      {"minigpt", minigpt(), 256, 16, 1, true},
      {"llama-1b", llama_1b(), 2048, 8, 4, true},
      {"llama-8b-quarter", llama_8b(8, 32768), 4096, 4, 4, true},
      {"llama-8b", llama_8b(32, 128256), 4096, 1, 16, true},
      {"qwen3-moe-eighth", qwen3_30b_a3b(6, 18992), 4096, 4, 4, true},
      {"qwen3-30b-a3b", qwen3_30b_a3b(48, 151936), 4096, 1, 16, true},
      {"qwen3.5-9b-quarter", qwen3_5_9b(8, 62080), 4096, 4, 4, true},
      {"qwen3.5-9b", qwen3_5_9b(32, 248320), 4096, 1, 16, true},
  };
  return all;
}

const Preset* find_preset(std::string_view name) {
  const auto found =
      std::find_if(presets().begin(), presets().end(), [&](const Preset& preset) { return preset.name == name; });
  return found == presets().end() ? nullptr : &*found;
}

std::string preset_names() {
  std::string names;
  for (const Preset& preset : presets()) names += (names.empty() ? "" : ", ") + preset.name;
  return names;
}

}  // namespace octavo
