#include "model/lora_layout.h"

#include "core/error.h"
#include "core/random.h"
#include "model/arch/vision_wrapper.h"

namespace octavo {
namespace {

std::string a_of(const std::string& weight) { return weight + ".a"; }
std::string b_of(const StoredWeight& part) { return fmt::format("{}.b.{}", part.parameter, part.first); }

}  // namespace

LoraLayout::LoraLayout(const ParameterLayout& base, const LoraSettings& settings, bool has_vision_tower)
    : settings_(settings), is_wrapped_(has_vision_tower) {
  check_patterns(base, settings.targets, "--lora-targets");
  const int64_t rank = settings.rank;
  for (const Parameter& weight : base.all()) {
    if (weight.role != Parameter::Role::linear) continue;
    int64_t stacked = 0;
    for (const StoredWeight& part : weight.parts) {
      if (!settings.targets.empty() && !is_picked(part, settings.targets)) {
        passed_over_.insert(kind_of(part));
        continue;
      }
      if (weight.in_mixture != MixturePart::none) {
        reject("LoRA cannot adapt a mixture's router or experts yet, such as {}; pass --lora-targets self_attn",
               module_of(part));
      }
      targets_[weight.name].push_back(part);
      parameters_.add({b_of(part), Parameter::Role::adapter, part.count > 0 ? part.count : weight.rows, rank});
      const std::string module = "base_model.model." + peft_module(part);
      stored_.push_back({module + ".lora_A.weight", a_of(weight.name), stacked, rank});
      stored_.push_back({module + ".lora_B.weight", b_of(part)});
      stacked += rank;
    }
    if (stacked > 0) parameters_.add({a_of(weight.name), Parameter::Role::adapter, stacked, weight.cols});
  }
}

std::string LoraLayout::peft_module(const StoredWeight& part) const {
  return is_wrapped_ ? wrapped_module(module_of(part)) : module_of(part);
}

std::set<std::string> LoraLayout::target_modules() const {
  std::set<std::string> modules;
  for (const auto& [weight, parts] : targets_) {
    for (const StoredWeight& part : parts)
      modules.insert(is_wrapped_ || passed_over_.contains(kind_of(part)) ? peft_module(part) : kind_of(part));
  }
  return modules;
}

Lora LoraLayout::wire(const std::string& weight, const FlatParameters& values, const FlatParameters& grads) const {
  const auto found = targets_.find(weight);
  if (found == targets_.end()) return {};
  const Parameter& a = parameters_.at(a_of(weight));
  Lora lora{.a = values.of(a),
            .a_grad = grads.of(a),
            .factor = static_cast<float>(settings_.alpha / static_cast<double>(settings_.rank))};
  for (const StoredWeight& part : found->second) {
    const Parameter& b = parameters_.at(b_of(part));
    lora.parts.push_back({part.first, values.of(b), grads.of(b)});
  }
  return lora;
}

std::pair<Tensor, Tensor> LoraLayout::factors_of(const StoredWeight& part, const FlatParameters& values) const {
  const std::vector<StoredWeight>& parts = targets_.at(part.parameter);
  const int64_t index = std::ranges::find(parts, part.name, &StoredWeight::name) - parts.begin();
  return {values.of(parameters_.at(a_of(part.parameter))).slice_rows(index * settings_.rank, settings_.rank),
          values.of(parameters_.at(b_of(part)))};
}

std::vector<Fill> LoraLayout::first_values(const FlatParameters& values, uint64_t seed) const {
  std::vector<Fill> fills{{values.matrices}};
  for (const auto& [weight, parts] : targets_) {
    const Tensor a = values.of(parameters_.at(a_of(weight)));
    fills.push_back({.out = a,
                     .deviation = 1 / std::sqrt(3 * static_cast<float>(a.cols)),
                     .key = random_bits(random_key(seed, RandomUse::adapters), fills.size())});
  }
  return fills;
}

}  // namespace octavo
