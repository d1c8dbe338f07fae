#include "model/arch/mixture_style.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "model/arch/linear_names.h"

namespace octavo {

MixtureSpec read_mixture(const ConfigFields& fields, const std::string& count_key, const MixtureDefaults& defaults,
                         int64_t intermediate_size) {
  // transformers takes either name in these families, and does not always save the one that it was given.
  const std::string other_key = count_key == "num_experts" ? "num_local_experts" : "num_experts";
  const int64_t experts = fields.size(count_key, kMostExperts, fields.size(other_key, kMostExperts, defaults.experts));
  if (fields.size(other_key, kMostExperts, experts) != experts)
    fields.refuse(other_key, fmt::format("must equal \"{}\"", count_key));
  const int64_t top_k = fields.size("num_experts_per_tok", kMostExperts, defaults.top_k);
  if (top_k > experts) fields.refuse("num_experts_per_tok", fmt::format("must be at most the {} experts", experts));
  return {.router = {experts, top_k}, .expert = {intermediate_size}};
}

ModelConfig with_mixtures(ModelConfig config, const MixtureSpec& mixture,
                          const std::function<bool(int64_t)>& is_sparse) {
  for (int64_t layer = 0; layer < std::ssize(config.layers); ++layer) {
    if (!is_sparse || is_sparse(layer)) config.layers[layer].feed_forward = mixture;
  }
  return config;
}

const MixtureSpec* write_mixture_style(const ModelConfig& config, const std::string& count_key, nlohmann::json& out) {
  UniformConfig uniform = UniformConfig::of(config);
  for (const LayerSpec& layer : config.layers) {
    if (layer.mixture() == nullptr) uniform.mlp = layer.mlp();
  }
  write_llama_style(uniform, out);
  const MixtureSpec* mixture = config.mixture();
  if (mixture != nullptr)
    out.update({{count_key, mixture->router.experts}, {"num_experts_per_tok", mixture->router.top_k}});
  return mixture;
}

std::string loaded_module(const StoredWeight& weight) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kRenamed{
      {{".block_sparse_moe.experts.", ".mlp.experts."},
       {".block_sparse_moe.gate.", ".mlp.gate."},
       {".input_linear.", ".experts."},
       {".output_linear.", ".experts."},
       {".router.layer.", ".router."},
       {".router.gate.", ".gate."},
       {".shared_mlp.", ".shared_experts."}}};
  constexpr std::string_view kExperts = ".experts";
  std::string name = module_of(weight) + ".";
  for (const auto& [stored, loaded] : kRenamed) {
    if (const size_t at = name.find(stored); at != std::string::npos) name.replace(at, stored.size(), loaded);
  }
  const size_t experts = name.find(kExperts);
  return name.substr(0, experts != std::string::npos ? experts + kExperts.size() : name.size() - 1);
}

}  // namespace octavo
