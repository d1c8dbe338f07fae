#include "model/arch/config.h"

#include "core/log.h"

namespace octavo {
namespace {

double flops_per_weight(bool frozen) { return frozen ? 4 : 6; }

}  // namespace

double ModelConfig::training_flops(int64_t sequence, bool frozen) const {
  const int64_t block =
      width * (2 * heads.query_cols() + 2 * heads.key_cols() + (inputs_of(activation) + 1) * mlp_width);
  return flops_per_weight(frozen) * static_cast<double>(layers * block + width * vocabulary) +
         6.0 * static_cast<double>(layers * heads.query_cols() * sequence);
}

double ModelConfig::training_flops(const Batch& batch, bool frozen) const {
  double flops = 0;
  for (const int32_t length : batch.lengths) flops += length * training_flops(length, frozen);
  const auto unpredicted = static_cast<double>(std::count(batch.weights.begin(), batch.weights.end(), 0.0F));
  return flops - flops_per_weight(frozen) * static_cast<double>(width * vocabulary) * unpredicted;
}

std::string ModelConfig::describe() const {
  return fmt::format("{} style, {} layers, width {}, {} heads ({} for keys), MLP {}, vocabulary {}", family, layers,
                     format_count(width), heads.queries, heads.keys, format_count(mlp_width), format_count(vocabulary));
}

std::string differences(const ModelConfig& found, const ModelConfig& wanted) {
  std::string list;
  const auto compare = [&](std::string_view name, const auto& has, const auto& wants) {
    if (has != wants) list += fmt::format("{}{} {}, not {}", list.empty() ? "" : "; ", name, has, wants);
  };
  compare("family", found.family, wanted.family);
  compare("vocabulary", found.vocabulary, wanted.vocabulary);
  compare("width", found.width, wanted.width);
  compare("layers", found.layers, wanted.layers);
  compare("heads", found.heads.queries, wanted.heads.queries);
  compare("key heads", found.heads.keys, wanted.heads.keys);
  compare("head size", found.heads.size, wanted.heads.size);
  compare("MLP width", found.mlp_width, wanted.mlp_width);
  if (found.learned_positions && wanted.learned_positions) compare("positions", found.context, wanted.context);
  compare("norm epsilon", found.norm_epsilon, wanted.norm_epsilon);
  compare("RoPE theta", found.rope_theta, wanted.rope_theta);
  const RopeScaling has = found.rope_scaling.value_or(RopeScaling{});
  const RopeScaling wants = wanted.rope_scaling.value_or(RopeScaling{});
  compare("RoPE factor", has.factor, wants.factor);
  compare("RoPE low factor", has.low_frequency_factor, wants.low_frequency_factor);
  compare("RoPE high factor", has.high_frequency_factor, wants.high_frequency_factor);
  compare("RoPE original context", has.original_context, wants.original_context);
  compare("sliding window", found.window, wanted.window);
  compare("attention bias", found.qkv_bias, wanted.qkv_bias);
  compare("MLP bias", found.mlp_bias, wanted.mlp_bias);
  compare("tied embeddings", found.tied_embeddings, wanted.tied_embeddings);
  return list;
}

}  // namespace octavo
