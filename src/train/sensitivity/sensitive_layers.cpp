#include "train/sensitivity/sensitive_layers.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <numeric>

#include "core/log.h"
#include "data/cache/token_cache.h"
#include "io/file.h"
#include "parallel/world.h"
#include "train/sensitivity/layer_costs.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// Any change to the measurement needs a new name here.
constexpr const char* kCacheFolder = "layer-costs-v1";
/// Smaller models are trained in FP8 far more often than they are published.
constexpr int64_t kFewestWeights = 32'000'000;
constexpr double kHarmlessCost = 0.003;
/// Up to here a KV cache in BF16 still holds more tokens than a GPU can work on.
constexpr int64_t kSmallCacheValues = 24 << 10;

/// A small model's step is bound by launches and not by its weights, so it can spare more of them.
int64_t most_in_bf16(int64_t weights, bool for_training) {
  return for_training ? weights / 20 : std::max<int64_t>(weights / 16, 100'000'000);
}

int64_t size_of(const Parameter& matrix) { return matrix.rows * matrix.cols; }

/// The cache only saves time, so one that cannot be used is passed over.
json cached_or_measured(Backend& backend, const ModelFolder& folder, size_t count) {
  fs::path file;
  try {
    file = default_cache_folder() / kCacheFolder / (folder.open_weights().fingerprint() + ".json");
    json costs = json::parse(read_file(file), nullptr, false);
    if (costs.is_array() && costs.size() == count && std::ranges::all_of(costs, &json::is_number)) return costs;
  } catch (const Error&) {
    note("Measuring what FP8 costs each layer of this model.");
  }
  const std::optional<std::vector<double>> costs = measure_layer_costs(backend, folder);
  if (!costs || !std::isfinite(std::accumulate(costs->begin(), costs->end(), 0.0))) return json::array();
  try {
    create_folder(file.parent_path());
    write_file_atomically(file, json(*costs).dump());
  } catch (const Error& error) {
    warn("the layers will be measured again next time: {}", error.what());
  }
  return *costs;
}

int64_t cached_values_of_a_token(const ModelConfig& config) {
  int64_t values = 0;
  for (const AttentionSpec& attention : config.attentions()) values += 2 * attention.heads.key_cols();
  return values;
}

}  // namespace

void spare_sensitive_layers(Backend& backend, const ModelFolder& folder, bool for_training,
                            PrecisionSettings& precision) {
  Bf16Layers& kept = precision.in_bf16;
  const ParameterLayout layout(folder.config());
  const auto is_quantized = [](const WeightFiles::Entry& entry) { return entry.matrix.scales.has_value(); };
  if (precision.compute != Precision::fp8 || precision.all_fp8 || kept.first + kept.last > 0 || !kept.names.empty() ||
      layout.linear_size() < kFewestWeights || !folder.has_tokenizer() ||
      std::ranges::any_of(folder.open_weights().entries(), is_quantized))
    return;
  std::vector<Parameter> linears = layout.all();
  std::erase_if(linears, [](const Parameter& one) { return one.role != Parameter::Role::linear; });
  const std::vector<double> costs =
      json::parse(world().ask_leader([&] { return cached_or_measured(backend, folder, linears.size()).dump(); }));
  if (costs.empty()) return note("All layers stay in FP8, since the model cannot be measured in BF16 here.");

  std::vector<size_t> order(linears.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t index) { return costs[index] / static_cast<double>(size_of(linears[index])); });
  const double whole = std::accumulate(costs.begin(), costs.end(), 0.0);
  const int64_t most = most_in_bf16(layout.linear_size(), for_training);
  double left = whole;
  int64_t weights = 0;
  for (const size_t index : order) {
    if (left <= kHarmlessCost || weights + size_of(linears[index]) > most) continue;
    if (!linears[index].takes_fp8()) continue;
    left -= costs[index];
    weights += size_of(linears[index]);
    kept.names.push_back(module_of(linears[index].parts.front()));
  }
  if (kept.names.empty()) return;
  kept.cache = !for_training && cached_values_of_a_token(folder.config()) <= kSmallCacheValues;
  note(
      "Keeping {} in BF16, {:.0f}% of the layers' weights, which should lower their cost in perplexity from {:.1f}% to "
      "{:.1f}%. --all-fp8 keeps none.",
      format_count(std::ssize(kept.names), "linear layer"),
      100 * static_cast<double>(weights) / static_cast<double>(layout.linear_size()), 100 * whole, 100 * left);
}

}  // namespace octavo
