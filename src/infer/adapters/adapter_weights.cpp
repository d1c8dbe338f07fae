#include "infer/adapters/adapter_weights.h"

#include <algorithm>

#include "core/convert.h"
#include "core/error.h"

namespace octavo {
namespace {

constexpr int64_t kUsualAdapterSlots = 16;
constexpr int64_t kUsualHighestRank = 64;

int64_t outputs_of_part(const StoredWeight& part, const Parameter& whole) {
  return part.count > 0 ? part.count : whole.rows;
}

/// `values` are [rows, cols], in the corner of a larger matrix of zeros.
std::string padded_bytes(std::span<const float> values, int64_t cols, int64_t all_rows, int64_t all_cols, DType dtype) {
  std::string bytes(all_rows * all_cols * size_of(dtype), '\0');
  for (int64_t row = 0; row < std::ssize(values) / cols; ++row)
    store_floats(values.subspan(row * cols, cols), dtype, &bytes[row * all_cols * size_of(dtype)]);
  return bytes;
}

std::vector<float> finite_values(const FileTensor& factor, float scale) {
  std::vector<float> values = factor.floats();
  for (float& value : values) value *= scale;
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    factor.refuse("is not finite; its training diverged");
  return values;
}

void write_part(const Context& context, const Model& model, const Parameter& whole, size_t index,
                const AdapterWeights& weights, const AdapterWeights::Factors& factors) {
  const AdapterBank& bank = model.adapter_banks().at(whole.name);
  const int64_t tensor_rank = model.mesh().tensor.rank();
  const Parameter own = model.placement().split(whole, tensor_rank);
  const StoredWeight& part = whole.parts[index];
  const int64_t outputs = outputs_of_part(part, whole);
  const Tensor a = Tensor::dense(const_cast<char*>(factors.a.data()), bank.a.dtype, weights.rank, whole.cols);
  const Tensor b = Tensor::dense(const_cast<char*>(factors.b.data()), bank.b.dtype, outputs, weights.rank);
  context.backend.copy(a.slice_cols(own.first_col, own.cols),
                       bank.a.slice_rows(bank.first_of_a(weights.slot, static_cast<int64_t>(index)), weights.rank));
  int64_t row = weights.slot * own.rows;
  for (const auto& [first, count] : model.placement().outputs_of(whole, tensor_rank)) {
    const int64_t begin = std::max(first, part.first);
    if (const int64_t shared = std::min(first + count, part.first + outputs) - begin; shared > 0) {
      context.backend.copy(b.slice_rows(begin - part.first, shared),
                           bank.b.slice_rows(row + begin - first, shared).slice_cols(0, weights.rank));
    }
    row += count;
  }
}

}  // namespace

std::filesystem::path locate_adapter(const std::filesystem::path& name) {
  if (std::filesystem::exists(name / "adapter" / kAdapterConfig)) return name / "adapter";
  std::filesystem::path folder = ModelFolder::locate(name, TokenizerUse::if_any);
  if (!std::filesystem::exists(folder / kAdapterConfig))
    reject("{} has no {}; name an adapter's folder, or a LoRA run", name.string(), kAdapterConfig);
  return folder;
}

AdapterLimits room_for_adapters(std::span<const std::filesystem::path> folders, bool loads_later,
                                std::optional<int64_t> slots, std::optional<int64_t> rank) {
  int64_t highest = loads_later ? kUsualHighestRank : 0;
  for (const std::filesystem::path& folder : folders) highest = std::max(highest, read_adapter(folder).rank);
  if (slots && *slots < std::ssize(folders)) reject("there are {} adapters; raise --max-adapters", folders.size());
  return {slots.value_or(std::ssize(folders) + (loads_later ? kUsualAdapterSlots : 0)), rank.value_or(highest)};
}

AdapterWeights read_adapter_weights(const ModelFolder& base, const ModelFolder& adapted, const AdapterLimits& limits) {
  const Adapter& adapter = *adapted.adapter();
  if (adapter.rank > limits.rank) {
    reject("{} has the rank {}, and there is room for {}; raise --max-adapter-rank", adapter.folder.string(),
           adapter.rank, limits.rank);
  }
  AdapterWeights weights{.rank = static_cast<int32_t>(round_up(adapter.rank, kRankStep))};
  const ParameterLayout layout(base.config());
  AdapterFile file(adapter, family_of(base.config()).names.optional_prefix);
  for (const StoredWeight& part : layout.stored()) {
    const Parameter& whole = layout.at(part.parameter);
    const int64_t outputs = outputs_of_part(part, whole);
    const std::optional<LowRankChange> change = whole.is_matrix() ? file.take(part, outputs, whole.cols) : std::nullopt;
    if (!change) continue;
    if (whole.role != Parameter::Role::linear)
      change->a.refuse("adapts the head, which all requests share; serve this adapter as a model of its own");
    weights.parts.push_back(
        {part.name, padded_bytes(finite_values(change->a, 1), whole.cols, weights.rank, whole.cols, limits.dtype),
         padded_bytes(finite_values(change->b, change->scale), adapter.rank, outputs, weights.rank, limits.dtype)});
  }
  file.finish();
  if (const std::string change = differences(adapted.config(), base.config()); !change.empty())
    reject("the base of {} has {}; serve it over that base", adapter.folder.string(), change);
  if (!adapter.base_fingerprint.empty()) adapted.open_weights();  // which compares it
  return weights;
}

AdapterWeights random_adapter_weights(const ModelConfig& config, const AdapterLimits& limits) {
  AdapterWeights weights{.rank = static_cast<int32_t>(round_up(limits.rank, kRankStep))};
  const ParameterLayout layout(config);
  std::vector<float> values;
  const auto bytes = [&](int64_t rows, int64_t cols) {
    while (std::ssize(values) < rows * cols) values.push_back(0.01F * random_normal(0, values.size()));
    return padded_bytes(std::span(values).first(rows * cols), cols, rows, cols, limits.dtype);
  };
  for (const StoredWeight& part : layout.stored()) {
    const Parameter& whole = layout.at(part.parameter);
    if (whole.role != Parameter::Role::linear) continue;
    weights.parts.push_back(
        {part.name, bytes(weights.rank, whole.cols), bytes(outputs_of_part(part, whole), weights.rank)});
  }
  return weights;
}

void write_adapter(const Context& context, const Model& model, const AdapterWeights& weights) {
  for (const auto& [name, bank] : model.adapter_banks()) {
    const Parameter& whole = model.layout().at(name);
    const int64_t outputs = model.placement().split(whole, model.mesh().tensor.rank()).rows;
    // For the parts that it leaves alone.
    context.run(Fill{bank.a.slice_rows(bank.first_of_a(weights.slot, 0), bank.first_of_a(1, 0))});
    context.run(Fill{bank.b.slice_rows(weights.slot * outputs, outputs)});
    for (size_t index = 0; index < whole.parts.size(); ++index) {
      const auto found = std::ranges::find(weights.parts, whole.parts[index].name, &AdapterWeights::Factors::name);
      if (found != weights.parts.end()) write_part(context, model, whole, index, weights, *found);
    }
  }
  context.backend.synchronize();
}

std::shared_ptr<const AdapterChoice> AdapterSlotPool::assign(AdapterWeights& weights) {
  const std::lock_guard lock(mutex_);
  const auto free = std::ranges::find_if(holders_, [](const auto& holder) { return holder.expired(); });
  if (free == holders_.end()) return nullptr;
  weights.slot = static_cast<int32_t>(free - holders_.begin());
  auto choice = std::make_shared<const AdapterChoice>(AdapterChoice{weights.slot, weights.rank, ++assigned_});
  *free = choice;
  return choice;
}

}  // namespace octavo
