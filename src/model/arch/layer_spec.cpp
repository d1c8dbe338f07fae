#include "model/arch/layer_spec.h"

#include <fmt/core.h>

#include <numeric>

namespace octavo {

int64_t ModuleSpec::all_outputs() const { return std::accumulate(outputs.begin(), outputs.end(), int64_t{0}); }

std::vector<ModuleSpec> AttentionSpec::modules(const NormSpec& norm, int64_t hidden_size) const {
  const int64_t queries = heads.query_cols() * (has_gate ? 2 : 1);
  std::vector<ModuleSpec> all{
      {"qkv", hidden_size, {queries, heads.key_cols(), heads.key_cols()}, qkv_bias, SplitAxis::outputs}};
  if (qk_norm != QkNorm::none) {
    const bool is_across = qk_norm == QkNorm::across_heads;
    all.push_back(norm.module("query_norm", is_across ? heads.query_cols() : heads.size));
    all.push_back(norm.module("key_norm", is_across ? heads.key_cols() : heads.size));
  }
  all.push_back({"out", heads.query_cols(), {hidden_size}, out_bias, SplitAxis::inputs});
  return all;
}

std::string AttentionSpec::why_not_split(int64_t ranks) const {
  if (heads.queries % ranks != 0) return fmt::format("its {} heads", heads.queries);
  return heads.keys % ranks != 0 ? fmt::format("its {} key heads", heads.keys) : "";
}

std::vector<ModuleSpec> DeltaNetSpec::modules(const NormSpec& norm, int64_t hidden_size) const {
  const int64_t heads = shape.value_heads;
  const int64_t values = shape.value_cols();
  const auto loose = [](std::string_view name, int64_t size, LooseWeight weight) {
    return ModuleSpec{.name = name, .outputs = {size}, .loose = std::move(weight)};
  };
  // As in Mamba 2, the rates start from about 1 to 16 and the steps from 0.001 to 0.1: memories of 1 to 1,000 tokens.
  return {{.name = "delta_in",
           .inputs = hidden_size,
           .outputs = {shape.key_cols(), shape.key_cols(), values, values},
           .split = SplitAxis::outputs,
           .stored_outputs = {shape.channels(), values}},
          {.name = "delta_gates",
           .inputs = hidden_size,
           .outputs = {heads, heads},
           .split = SplitAxis::outputs,
           .stays_plain = true},
          loose("filters", shape.channels() * shape.taps,
                {{shape.channels(), 1, shape.taps}, 0, 1 / std::sqrt(3 * static_cast<float>(shape.taps))}),
          loose("log_rates", heads, {{heads}, 1.8F, 0.6F}),
          loose("step_biases", heads, {{heads}, -4.6F, 1.3F}),
          NormSpec{.epsilon = norm.epsilon}.module("delta_norm", shape.value_size),
          {"delta_out", values, {hidden_size}, false, SplitAxis::inputs}};
}

std::string DeltaNetSpec::why_not_split(int64_t ranks) const {
  return shape.key_heads % ranks != 0 ? fmt::format("its delta-net's {} key heads", shape.key_heads) : "";
}

std::vector<ModuleSpec> MlpSpec::modules(const NormSpec& /*norm*/, int64_t hidden_size) const {
  return {{"up", hidden_size, std::vector<int64_t>(inputs_of(activation), intermediate_size), bias, SplitAxis::outputs},
          {"down", intermediate_size, {hidden_size}, bias, SplitAxis::inputs}};
}

std::string MlpSpec::why_not_split(int64_t ranks) const {
  return intermediate_size % ranks != 0 ? fmt::format("its MLP of {}", intermediate_size) : "";
}

std::vector<ModuleSpec> MixtureSpec::modules(const NormSpec& /*norm*/, int64_t hidden_size) const {
  std::vector<ModuleSpec> all{
      {.name = "router", .inputs = hidden_size, .outputs = {router.experts}, .in_mixture = MixturePart::router}};
  if (has_choice_bias)
    all.push_back({.name = "choice_bias", .outputs = {router.experts}, .in_mixture = MixturePart::choice_bias});
  const auto add_mlp = [&](ModuleSpec module, std::string_view up, std::string_view down, int64_t size) {
    module.name = up;
    module.inputs = hidden_size;
    module.outputs = {size, size};
    all.push_back(module);
    module.name = down;
    module.inputs = size;
    module.outputs = {hidden_size};
    all.push_back(module);
  };
  if (shared_experts > 0) {
    add_mlp({.in_mixture = MixturePart::shared_expert}, "shared.up", "shared.down",
            gated_shared_size > 0 ? gated_shared_size : shared_experts * expert.intermediate_size);
  }
  if (gated_shared_size > 0) {
    all.push_back({.name = "shared_gate",
                   .inputs = hidden_size,
                   .outputs = {1},
                   .in_mixture = MixturePart::shared_expert,
                   .stays_plain = true});
  }
  add_mlp({.in_mixture = MixturePart::experts, .copies = router.experts, .active_copies = router.top_k}, "experts.up",
          "experts.down", expert.intermediate_size);
  return all;
}

std::vector<ModuleSpec> LayerSpec::modules(int64_t hidden_size) const {
  std::vector<ModuleSpec> all;
  const auto add = [&](const char* pre_norm, const auto& sublayer, const char* post_norm) {
    if (has_pre_norms()) all.push_back(norm.module(pre_norm, hidden_size));
    const auto of = [&](const auto& kind) { return kind.modules(norm, hidden_size); };
    for (ModuleSpec& module : std::visit(of, sublayer)) all.push_back(std::move(module));
    if (has_post_norms()) all.push_back(norm.module(post_norm, hidden_size));
  };
  add("attention_norm", mixer, "attention_post_norm");
  add("mlp_norm", feed_forward, "mlp_post_norm");
  return all;
}

std::string LayerSpec::why_not_split(int64_t ranks) const {
  const auto of = [&](const auto& sublayer) { return sublayer.why_not_split(ranks); };
  const std::string obstacle = std::visit(of, mixer);
  return obstacle.empty() ? std::visit(of, feed_forward) : obstacle;
}

}  // namespace octavo
