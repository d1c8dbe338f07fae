#include "model/arch/presets.h"

#include <algorithm>

namespace octavo {
namespace {

ModelConfig minigpt() {
  return {.family = "gpt2",
          .vocabulary = 96,
          .width = 768,
          .layers = 4,
          .heads = {12, 12, 64},
          .mlp_width = 3072,
          .context = 256,
          .norm = NormKind::layer,
          .activation = ActivationKind::gelu,
          .learned_positions = true,
          .qkv_bias = true,
          .out_bias = true,
          .mlp_bias = true};
}

ModelConfig llama_1b() {
  return {.vocabulary = 128256,
          .width = 2048,
          .layers = 16,
          .heads = {32, 8, 64},
          .mlp_width = 8192,
          .rope_theta = 500000,
          .tied_embeddings = true};
}

ModelConfig llama_8b(int64_t layers, int64_t vocabulary) {
  return {.vocabulary = vocabulary,
          .width = 4096,
          .layers = layers,
          .heads = {32, 8, 128},
          .mlp_width = 14336,
          .rope_theta = 500000};
}

}  // namespace

const std::vector<Preset>& presets() {
  static const std::vector<Preset> all{
      {"tiny", {.vocabulary = 8192, .width = 128, .layers = 2, .heads = {4, 4, 32}, .mlp_width = 384}, 128, 16},
      {"small", {.vocabulary = 8192, .width = 512, .layers = 8, .heads = {8, 8, 64}, .mlp_width = 1536}, 512, 32},
      {"minigpt", minigpt(), 256, 16, 1, true},
      {"llama-1b", llama_1b(), 2048, 8, 4, true},
      {"llama-8b-quarter", llama_8b(8, 32768), 4096, 4, 4, true},
      {"llama-8b", llama_8b(32, 128256), 4096, 1, 16, true},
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
