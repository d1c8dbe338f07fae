#include "model/arch/config.h"

#include "core/log.h"

namespace octavo {
namespace {

/// Of one token.
struct TokenFlops {
  double layers = 0;
  double head = 0;
  double per_position = 0;  ///< attention's, for each position of the token's document

  TokenFlops(const ModelConfig& config, bool frozen) {
    const double per_weight = frozen ? 4 : 6;
    head = per_weight * static_cast<double>(config.hidden_size * config.vocabulary);
    for (const LayerSpec& layer : config.layers) {
      for (const ModuleSpec& module : layer.modules(config.hidden_size)) {
        layers += per_weight * static_cast<double>(module.inputs * module.all_outputs());
      }
      per_position += 6.0 * static_cast<double>(layer.attention().heads.query_cols());
    }
  }

  double in_document(int64_t length) const { return layers + head + per_position * static_cast<double>(length); }
};

struct Differences {
  std::string list;

  template <class Value>
  void compare(std::string_view name, const Value& has, const Value& wants) {
    if (has != wants) list += fmt::format("{}{} {}, not {}", list.empty() ? "" : "; ", name, has, wants);
  }

  void compare(const RopeSpec& has, const RopeSpec& wants) {
    compare("RoPE theta", has.theta, wants.theta);
    const RopeScaling own = has.scaling.value_or(RopeScaling{});
    const RopeScaling other = wants.scaling.value_or(RopeScaling{});
    compare("RoPE factor", own.factor, other.factor);
    compare("RoPE low factor", own.low_frequency_factor, other.low_frequency_factor);
    compare("RoPE high factor", own.high_frequency_factor, other.high_frequency_factor);
    compare("RoPE original context", own.original_context, other.original_context);
  }

  void compare(const AttentionSpec& has, const AttentionSpec& wants) {
    compare("heads", has.heads.queries, wants.heads.queries);
    compare("key heads", has.heads.keys, wants.heads.keys);
    compare("head size", has.heads.size, wants.heads.size);
    compare("RoPE", has.rope.has_value(), wants.rope.has_value());
    if (has.rope && wants.rope) compare(*has.rope, *wants.rope);
    compare("sliding window", has.window, wants.window);
    compare("attention bias", has.qkv_bias, wants.qkv_bias);
    compare("attention multiplier", has.scale.value_or(0), wants.scale.value_or(0));
  }

  void compare(const MlpSpec& has, const MlpSpec& wants) {
    compare("intermediate size", has.intermediate_size, wants.intermediate_size);
    compare("MLP bias", has.bias, wants.bias);
  }
};

}  // namespace

double ModelConfig::training_flops(int64_t sequence, bool frozen) const {
  return TokenFlops(*this, frozen).in_document(sequence);
}

double ModelConfig::training_flops(const Batch& batch, bool frozen) const {
  const TokenFlops token(*this, frozen);
  double flops = 0;
  for (const int32_t length : batch.lengths) flops += length * token.in_document(length);
  return flops - token.head * static_cast<double>(std::count(batch.weights.begin(), batch.weights.end(), 0.0F));
}

std::string ModelConfig::describe() const {
  const Heads& heads = layers.front().attention().heads;
  return fmt::format("{} style, {} layers, hidden size {}, {} heads ({} for keys), MLP {}, vocabulary {}", family,
                     layers.size(), format_count(hidden_size), heads.queries, heads.keys,
                     format_count(layers.front().mlp().intermediate_size), format_count(vocabulary));
}

UniformConfig UniformConfig::of(const ModelConfig& config) {
  return {config, std::ssize(config.layers), config.layers.front().attention(), config.layers.front().mlp()};
}

ModelConfig UniformConfig::stacked() const {
  ModelConfig config = model;
  config.layers.assign(layers, {model.final_norm, attention, mlp});
  return config;
}

std::string differences(const ModelConfig& found, const ModelConfig& wanted) {
  Differences all;
  all.compare("family", found.family, wanted.family);
  all.compare("vocabulary", found.vocabulary, wanted.vocabulary);
  all.compare("hidden size", found.hidden_size, wanted.hidden_size);
  all.compare("layers", found.layers.size(), wanted.layers.size());
  if (found.learned_positions && wanted.learned_positions) all.compare("positions", found.context, wanted.context);
  all.compare("norm epsilon", found.final_norm.epsilon, wanted.final_norm.epsilon);
  all.compare("tied embeddings", found.tied_embeddings, wanted.tied_embeddings);
  all.compare("embedding multiplier", found.embedding_multiplier, wanted.embedding_multiplier);
  all.compare("residual multiplier", found.residual_multiplier, wanted.residual_multiplier);
  all.compare("logit divisor", found.logit_divisor, wanted.logit_divisor);
  const size_t before = all.list.size();  // only the first layer that differs is named
  for (size_t at = 0; at < std::min(found.layers.size(), wanted.layers.size()) && all.list.size() == before; ++at) {
    all.compare(found.layers[at].attention(), wanted.layers[at].attention());
    all.compare(found.layers[at].mlp(), wanted.layers[at].mlp());
  }
  return all.list;
}

}  // namespace octavo
