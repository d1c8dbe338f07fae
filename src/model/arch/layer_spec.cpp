#include "model/arch/layer_spec.h"

#include <fmt/core.h>

#include <numeric>

namespace octavo {

int64_t ModuleSpec::all_outputs() const { return std::accumulate(outputs.begin(), outputs.end(), int64_t{0}); }

std::vector<ModuleSpec> AttentionSpec::modules(const NormSpec& norm, int64_t hidden_size) const {
  std::vector<ModuleSpec> all{
      norm.module("attention_norm", hidden_size),
      {"qkv", hidden_size, {heads.query_cols(), heads.key_cols(), heads.key_cols()}, qkv_bias, SplitAxis::outputs}};
  if (normed_heads) {
    for (const char* name : {"query_norm", "key_norm"}) all.push_back(NormSpec{}.module(name, heads.size));
  }
  all.push_back({"out", heads.query_cols(), {hidden_size}, out_bias, SplitAxis::inputs});
  return all;
}

std::string AttentionSpec::why_not_split(int64_t ranks) const {
  if (heads.queries % ranks != 0) return fmt::format("its {} heads", heads.queries);
  return heads.keys % ranks != 0 ? fmt::format("its {} key heads", heads.keys) : "";
}

std::vector<ModuleSpec> MlpSpec::modules(const NormSpec& norm, int64_t hidden_size) const {
  return {norm.module("mlp_norm", hidden_size),
          {"up", hidden_size, std::vector<int64_t>(inputs_of(activation), intermediate_size), bias, SplitAxis::outputs},
          {"down", intermediate_size, {hidden_size}, bias, SplitAxis::inputs}};
}

std::string MlpSpec::why_not_split(int64_t ranks) const {
  return intermediate_size % ranks != 0 ? fmt::format("its MLP of {}", intermediate_size) : "";
}

std::vector<ModuleSpec> LayerSpec::modules(int64_t hidden_size) const {
  const auto of = [&](const auto& sublayer) { return sublayer.modules(pre_norm, hidden_size); };
  std::vector<ModuleSpec> all = std::visit(of, mixer);
  for (ModuleSpec& module : std::visit(of, feed_forward)) all.push_back(std::move(module));
  return all;
}

std::string LayerSpec::why_not_split(int64_t ranks) const {
  const auto of = [&](const auto& sublayer) { return sublayer.why_not_split(ranks); };
  const std::string obstacle = std::visit(of, mixer);
  return obstacle.empty() ? std::visit(of, feed_forward) : obstacle;
}

}  // namespace octavo
