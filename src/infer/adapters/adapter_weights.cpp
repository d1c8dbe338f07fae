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

std::vector<float> finite_values(const FileTensor& factor, std::vector<float> values, float scale) {
  for (float& value : values) value *= scale;
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    factor.refuse("is not finite; its training diverged");
  return values;
}

/// Adds those of so many of the weight's outputs, or zeros where the adapter leaves them alone. The rows of `a` are
/// padded.
void append_factors(AdapterWeights::Factors& to, const std::optional<LowRankChange>& change, int64_t first,
                    int64_t count, int64_t inputs, int64_t rank, DType dtype) {
  const std::vector<float> a = change ? finite_values(change->a, change->a_values(first), 1) : std::vector<float>();
  const std::vector<float> b =
      change ? finite_values(change->b, change->b_values(first, count), change->scale) : std::vector<float>();
  to.a += padded_bytes(a, inputs, rank, padded(inputs), dtype);
  to.b += padded_bytes(b, change ? change->rank() : rank, count, rank, dtype);
}

/// Nothing if the adapter leaves all the experts alone.
std::optional<AdapterWeights::Factors> stack_factors(AdapterFile& file, const Parameter& stack, int64_t rank,
                                                     DType dtype) {
  std::vector<std::optional<LowRankChange>> changes;
  changes.reserve(stack.parts.size());
  for (const StoredWeight& part : stack.parts) changes.push_back(file.take(part, stack));
  if (std::ranges::none_of(changes, [](const auto& change) { return change.has_value(); })) return {};
  AdapterWeights::Factors factors{stack.parts.front().name};
  const int64_t count = stack.fused.front();
  const int64_t in_part = stack.rows / std::ssize(changes);
  for (int64_t row = 0; row < stack.rows; row += count)
    append_factors(factors, changes[row / in_part], row % in_part, count, stack.cols, rank, dtype);
  return factors;
}

void write_stack(Backend& backend, const AdapterBank& bank, const Parameter& stack, const AdapterWeights& weights,
                 const AdapterWeights::Factors& factors) {
  // Each matrix's `a` as one row, so that one copy spreads them all to the bank's own rank.
  const Tensor a = Tensor::dense(const_cast<char*>(factors.a.data()), bank.a.dtype, std::ssize(stack.fused),
                                 weights.rank * bank.a.stride);
  backend.copy(a, {bank.a.at(bank.first_of_a(weights.slot * stack.experts, 0)), a.dtype, a.rows, a.cols,
                   bank.b.cols * bank.a.stride});
  backend.copy(Tensor::dense(const_cast<char*>(factors.b.data()), bank.b.dtype, stack.rows, weights.rank),
               bank.b.slice_rows(weights.slot * stack.rows, stack.rows).slice_cols(0, weights.rank));
}

void write_part(const Context& context, const Model& model, const Parameter& whole, size_t index,
                const AdapterWeights& weights, const AdapterWeights::Factors& factors) {
  const AdapterBank& bank = model.adapter_banks().at(whole.name);
  if (whole.experts > 0) return write_stack(context.backend, bank, whole, weights, factors);
  const int64_t tensor_rank = model.mesh().tensor.rank();
  const Parameter own = model.placement().split(whole, tensor_rank);
  const StoredWeight& part = whole.parts[index];
  const int64_t outputs = outputs_of_part(part, whole);
  const Tensor a = Tensor::dense(const_cast<char*>(factors.a.data()), bank.a.dtype, weights.rank, padded(whole.cols));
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
  for (const std::filesystem::path& folder : folders) highest = std::max(highest, read_adapter(folder).highest_rank());
  if (slots && *slots < std::ssize(folders)) reject("there are {} adapters; raise --max-adapters", folders.size());
  return {slots.value_or(std::ssize(folders) + (loads_later ? kUsualAdapterSlots : 0)), rank.value_or(highest)};
}

AdapterWeights read_adapter_weights(const ModelFolder& base, const ModelFolder& adapted, const AdapterLimits& limits) {
  const Adapter& adapter = *adapted.adapter();
  if (adapter.highest_rank() > limits.rank) {
    reject("{} has the rank {}, and there is room for {}; raise --max-adapter-rank", adapter.folder.string(),
           adapter.highest_rank(), limits.rank);
  }
  AdapterWeights weights{.rank = static_cast<int32_t>(round_up(adapter.highest_rank(), kRankStep))};
  const ParameterLayout layout(base.config());
  AdapterFile file(adapter, family_of(base.config()).names.optional_prefix);
  for (const StoredWeight& part : layout.stored()) {
    const Parameter& whole = layout.at(part.parameter);
    if (whole.experts > 0) {
      if (auto factors = part.first == 0 ? stack_factors(file, whole, weights.rank, limits.dtype) : std::nullopt)
        weights.parts.push_back(std::move(*factors));
      continue;
    }
    const std::optional<LowRankChange> change = whole.is_matrix() ? file.take(part, whole) : std::nullopt;
    if (!change) continue;
    if (whole.role != Parameter::Role::linear)
      change->a.refuse("adapts the head, which all requests share; serve this adapter as a model of its own");
    if (whole.in_mixture == MixturePart::router)
      change->a.refuse("adapts a router, which all requests share; serve this adapter as a model of its own");
    append_factors(weights.parts.emplace_back(AdapterWeights::Factors{part.name}), change, 0,
                   outputs_of_part(part, whole), whole.cols, weights.rank, limits.dtype);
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
    const bool is_stack = whole.experts > 0;
    if (whole.role != Parameter::Role::linear || (is_stack && part.first > 0)) continue;
    weights.parts.push_back({part.name,
                             bytes((is_stack ? std::ssize(whole.fused) : 1) * weights.rank, padded(whole.cols)),
                             bytes(is_stack ? whole.rows : outputs_of_part(part, whole), weights.rank)});
  }
  return weights;
}

void write_adapter(const Context& context, const Model& model, const AdapterWeights& weights) {
  for (const auto& [name, bank] : model.adapter_banks()) {
    const Parameter& whole = model.layout().at(name);
    const int64_t outputs = model.placement().split(whole, model.mesh().tensor.rank()).rows;
    // For the parts that it leaves alone.
    const int64_t rows_of_a = bank.first_of_a(std::max<int64_t>(whole.experts, 1), 0);
    context.run(Fill{bank.a.slice_rows(weights.slot * rows_of_a, rows_of_a)});
    context.run(Fill{bank.b.slice_rows(weights.slot * outputs, outputs)});
    for (size_t index = 0; index < (whole.experts > 0 ? 1 : whole.parts.size()); ++index) {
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
