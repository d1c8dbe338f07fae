#include "model/hf/continued_adapter.h"

#include "ops/transfer.h"

namespace octavo {
namespace {

void for_each_change(const Adapter& adapter, const ModelConfig& config,
                     const std::function<void(const StoredWeight&, const Parameter&, const LowRankChange&)>& visit) {
  const ParameterLayout layout(config);
  AdapterFile file(adapter, family_of(config).names.optional_prefix);
  for (const StoredWeight& part : layout.stored()) {
    const Parameter& whole = layout.at(part.parameter);
    if (!whole.is_matrix()) continue;
    // The first part of a stack stands for a change to all of it.
    if (const auto change = file.take(part, whole); change && change->first == 0) visit(part, whole, *change);
  }
}

std::vector<std::string> adapted_tensors(const LoraSettings& settings, const ModelConfig& config) {
  const LoraLayout layout(ParameterLayout(config), settings, false);
  std::vector<std::string> names(layout.stored().size());
  std::ranges::transform(layout.stored(), names.begin(), &StoredWeight::name);
  return names;
}

}  // namespace

std::optional<LoraSettings> lora_settings_of(const ModelFolder& folder) {
  const Adapter& adapter = *folder.adapter();
  LoraSettings exact{adapter.rank, static_cast<double>(adapter.scale * static_cast<float>(adapter.rank))};
  std::set<std::string> kinds;
  bool is_trainable = true;
  for_each_change(adapter, folder.config(),
                  [&](const StoredWeight& part, const Parameter& whole, const LowRankChange& change) {
                    is_trainable = is_trainable && whole.role == Parameter::Role::linear &&
                                   whole.in_mixture != MixturePart::router && change.rank() == adapter.rank &&
                                   change.scale == adapter.scale && change.experts >= whole.experts;
                    exact.targets.push_back(module_of(part));
                    kinds.insert(kind_of(part));
                  });
  if (!is_trainable) return {};
  for (const auto& targets : {std::vector<std::string>(), std::vector(kinds.begin(), kinds.end())}) {
    if (LoraSettings shorter{exact.rank, exact.alpha, targets}; are_alike(shorter, exact, folder.config()))
      return shorter;
  }
  return exact;
}

bool are_alike(const LoraSettings& first, const LoraSettings& second, const ModelConfig& config) {
  return first.rank == second.rank && std::abs(first.alpha - second.alpha) <= 1e-6 * first.alpha &&
         adapted_tensors(first, config) == adapted_tensors(second, config);
}

void load_adapter(Backend& backend, const Model& model, const Adapter& adapter) {
  for_each_change(adapter, model.config(),
                  [&](const StoredWeight& part, const Parameter& /*whole*/, const LowRankChange& change) {
                    const auto [a, b] = model.lora().value().factors_of(part, model.weights());
                    write_floats(backend, change.a.floats(), a);
                    const int64_t outputs = b.rows / change.experts;
                    for (int64_t first = 0; first < b.rows; first += outputs)
                      write_floats(backend, change.b_values(first, outputs), b.slice_rows(first, outputs));
                  });
}

}  // namespace octavo
