#include "model/lora_layout.h"

#include "core/error.h"
#include "core/random.h"
#include "model/arch/mixture_style.h"
#include "model/arch/vision_wrapper.h"

namespace octavo {
namespace {

std::string a_of(const std::string& weight) { return weight + ".a"; }
std::string b_of(const StoredWeight& part) { return fmt::format("{}.b.{}", part.parameter, part.first); }

/// A router decides too much to be changed in passing, so no pattern adapts one.
bool is_adaptable(const Parameter& weight) {
  return weight.role == Parameter::Role::linear && weight.in_mixture != MixturePart::router;
}

void check_targets(const ParameterLayout& base, std::span<const std::string> patterns) {
  check_patterns(base, patterns, "--lora-targets");
  for (const std::string& pattern : patterns) {
    const auto picks = [&](const Parameter& weight) {
      return is_adaptable(weight) && is_picked(weight, {&pattern, 1});
    };
    if (std::ranges::none_of(base.all(), picks))
      reject("--lora-targets '{}' names only routers, which LoRA leaves frozen; leave it out", pattern);
  }
}

}  // namespace

LoraLayout::LoraLayout(const ParameterLayout& base, const LoraSettings& settings, bool has_vision_tower)
    : settings_(settings), is_wrapped_(has_vision_tower) {
  check_targets(base, settings.targets);
  for (const Parameter& weight : base.all()) {
    if (is_adaptable(weight)) weight.experts > 0 ? adapt_stack(weight) : adapt_parts(weight);
  }
}

void LoraLayout::adapt_parts(const Parameter& weight) {
  const int64_t rank = settings_.rank;
  int64_t stacked = 0;
  for (const StoredWeight& part : weight.parts) {
    if (!settings_.targets.empty() && !is_picked(part, settings_.targets)) {
      passed_over_.insert(kind_of(part));
      continue;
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

void LoraLayout::adapt_stack(const Parameter& stack) {
  // PEFT would take these short names for the experts' too, and at twice the rank.
  for (const StoredWeight& part : stack.parts) passed_over_.insert(kind_of(part));
  if (!settings_.targets.empty() && !is_picked(stack, settings_.targets)) return;
  const StoredWeight& first = stack.parts.front();
  targets_[stack.name] = {first};
  parameters_.add({b_of(first), Parameter::Role::adapter, stack.rows, settings_.rank});
  parameters_.add({a_of(stack.name), Parameter::Role::adapter, stack.experts * settings_.rank, stack.cols});

  const std::string experts = peft_module(first);
  const std::string module = "base_model.model." + experts;
  // PEFT wraps the module once for each of its parameters, so the first one's tensors move inside.
  if (!is_gate_up(stack) && target_parameters_.contains(experts + ".gate_up_proj")) {
    for (StoredWeight& inner : std::span(stored_).last(2)) inner.name.insert(module.size(), ".base_layer");
  }
  target_parameters_.insert(experts + (is_gate_up(stack) ? ".gate_up_proj" : ".down_proj"));
  experts_[stack.name] = stack.experts;
  stored_.push_back({module + ".lora_A.weight", a_of(stack.name)});
  stored_.push_back({.name = module + ".lora_B.weight", .parameter = b_of(first), .interleaved = stack.experts});
}

std::string LoraLayout::peft_module(const StoredWeight& part) const {
  return is_wrapped_ ? wrapped_module(loaded_module(part)) : loaded_module(part);
}

int64_t LoraLayout::experts_of(const std::string& weight) const {
  return experts_.contains(weight) ? experts_.at(weight) : 0;
}

std::set<std::string> LoraLayout::target_modules() const {
  std::set<std::string> modules;
  for (const auto& [weight, parts] : targets_) {
    if (experts_of(weight) > 0) continue;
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
            .factor = static_cast<float>(settings_.alpha / static_cast<double>(settings_.rank)),
            .experts = experts_of(weight)};
  for (const StoredWeight& part : found->second) {
    const Parameter& b = parameters_.at(b_of(part));
    lora.parts.push_back({part.first, values.of(b), grads.of(b)});
  }
  return lora;
}

std::pair<Tensor, Tensor> LoraLayout::factors_of(const StoredWeight& part, const FlatParameters& values) const {
  const std::vector<StoredWeight>& parts = targets_.at(part.parameter);
  const int64_t index = std::ranges::find(parts, part.name, &StoredWeight::name) - parts.begin();
  const int64_t rows = settings_.rank * std::max<int64_t>(experts_of(part.parameter), 1);
  return {values.of(parameters_.at(a_of(part.parameter))).slice_rows(index * rows, rows),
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
