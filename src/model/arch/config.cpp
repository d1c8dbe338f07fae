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
      // A token reads the state twice and adds to it once.
      if (const DeltaNetSpec* delta_net = layer.delta_net())
        layers += 18.0 * static_cast<double>(delta_net->shape.key_size * delta_net->shape.value_cols());
    }
    for (const AttentionSpec& attention : config.attentions())
      per_key[attention.window] += 12.0 * static_cast<double>(attention.heads.query_cols());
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

const DeltaNetSpec* ModelConfig::delta_net() const {
  for (const LayerSpec& layer : layers) {
    if (layer.delta_net() != nullptr) return layer.delta_net();
  }
  return nullptr;
}

std::vector<AttentionSpec> ModelConfig::attentions() const {
  std::vector<AttentionSpec> all;
  for (const LayerSpec& layer : layers) {
    if (layer.delta_net() == nullptr) all.push_back(layer.attention());
  }
  return all;
}

std::string ModelConfig::describe() const {
  const MixtureSpec* sparse = mixture();
  const std::string mlp = sparse != nullptr
                              ? fmt::format("{} of {} experts of {}", sparse->router.top_k, sparse->router.experts,
                                            format_count(sparse->expert.intermediate_size))
                              : "MLP " + format_count(layers.front().mlp().intermediate_size);
  const Heads heads = attentions().front().heads;
  const size_t recurrent = layers.size() - attentions().size();
  const std::string mixers = recurrent > 0 ? fmt::format(" ({} of them delta-nets)", recurrent) : "";
  return fmt::format("{} style, {} layers{}, hidden size {}, {} heads ({} for keys), {}, vocabulary {}{}", family,
                     layers.size(), mixers, format_count(hidden_size), heads.queries, heads.keys, mlp,
                     format_count(vocabulary), tied_embeddings ? ", tied" : "");
}

UniformConfig UniformConfig::of(const ModelConfig& config) {
  return {config, std::ssize(config.layers), config.attentions().front(), config.layers.front().mlp(),
          config.layers.front().placement};
}

ModelConfig UniformConfig::stacked() const {
  ModelConfig config = model;
  config.layers.assign(layers, {model.final_norm, attention, mlp, norms});
  return config;
}

}  // namespace octavo
