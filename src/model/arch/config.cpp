#include "model/arch/config.h"

#include <map>

#include "core/log.h"

namespace octavo {
namespace {

/// Of one token.
struct TokenFlops {
  double layers = 0;
  double head = 0;
  std::map<int64_t, double> per_key;  ///< attention's, by the window

  TokenFlops(const ModelConfig& config, bool frozen) {
    const double per_weight = frozen ? 4 : 6;
    head = per_weight * static_cast<double>(config.hidden_size * config.vocabulary);
    for (const LayerSpec& layer : config.layers) {
      for (const ModuleSpec& module : layer.modules(config.hidden_size)) {
        layers += per_weight * static_cast<double>(module.inputs * module.all_outputs() * module.active_copies);
      }
      per_key[layer.attention().window] += 12.0 * static_cast<double>(layer.attention().heads.query_cols());
    }
  }

  double in_document(int64_t length) const {
    double flops = layers + head;
    for (const auto& [window, each] : per_key) flops += each * mean_keys(static_cast<double>(length), window);
    return flops;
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

const MixtureSpec* ModelConfig::mixture() const {
  for (const LayerSpec& layer : layers) {
    if (layer.mixture() != nullptr) return layer.mixture();
  }
  return nullptr;
}

std::string ModelConfig::describe() const {
  const MixtureSpec* sparse = mixture();
  const std::string mlp = sparse != nullptr
                              ? fmt::format("{} of {} experts of {}", sparse->router.top_k, sparse->router.experts,
                                            format_count(sparse->expert.intermediate_size))
                              : "MLP " + format_count(layers.front().mlp().intermediate_size);
  const Heads& heads = layers.front().attention().heads;
  return fmt::format("{} style, {} layers, hidden size {}, {} heads ({} for keys), {}, vocabulary {}{}", family,
                     layers.size(), format_count(hidden_size), heads.queries, heads.keys, mlp, format_count(vocabulary),
                     tied_embeddings ? ", tied" : "");
}

UniformConfig UniformConfig::of(const ModelConfig& config) {
  return {config, std::ssize(config.layers), config.layers.front().attention(), config.layers.front().mlp(),
          config.layers.front().placement};
}

ModelConfig UniformConfig::stacked() const {
  ModelConfig config = model;
  config.layers.assign(layers, {model.final_norm, attention, mlp, norms});
  return config;
}

}  // namespace octavo
