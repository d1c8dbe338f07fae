#pragma once

// What the configs of the mixtures of experts have in common.

#include "model/arch/llama_style.h"
#include "model/arch/parameters.h"

namespace octavo {

constexpr int64_t kMostExperts = 4096;

/// What transformers assumes for keys that are absent.
struct MixtureDefaults {
  int64_t experts = 8;
  int64_t top_k = 2;
};

/// With a softmax router that renormalizes. `count_key` is the family's name for the number of experts.
MixtureSpec read_mixture(const ConfigFields& fields, const std::string& count_key, const MixtureDefaults& defaults,
                         int64_t intermediate_size);

/// Puts the mixture in place of the MLP in the layers that `is_sparse` picks.
ModelConfig with_mixtures(ModelConfig config, const MixtureSpec& mixture,
                          const std::function<bool(int64_t layer)>& is_sparse = {});

/// Writes Llama's keys, with the size of a dense layer's MLP if there is one, and those that `read_mixture` reads.
/// Returns the mixture, or null if all layers are dense.
const MixtureSpec* write_mixture_style(const ModelConfig& config, const std::string& count_key, nlohmann::json& out);

/// What transformers calls a tensor's module once it is loaded, and so what PEFT does. In a mixture that is not always
/// its name in the files, and all the experts are one module with two parameters.
std::string loaded_module(const StoredWeight& weight);

/// Which of those two a stack is.
inline bool is_gate_up(const Parameter& stack) { return std::ssize(stack.fused) > stack.experts; }

}  // namespace octavo
