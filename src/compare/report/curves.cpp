#include <fmt/core.h>

#include "compare/report/report.h"
#include "core/statistics.h"
#include "io/json_lines.h"
#include "train/metrics.h"

namespace octavo {
namespace {

using nlohmann::ordered_json;
using Values = std::vector<double>;

constexpr int64_t kPoints = 300;
constexpr int kDigits = 5;
constexpr int64_t kLeastStepsInPoint = 5;  ///< of a difference, which is mostly noise at single steps
constexpr size_t kWorstTensors = 8;

double finite_most(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), double{NAN}, [](double a, double b) { return std::fmax(a, b); });
}

/// One figure of every run, over stretches of steps.
class Thinned {
 public:
  using Reduce = double (*)(std::span<const double>);

  Thinned(std::span<const Side* const> sides, std::string figure, int64_t least_width = 1)
      : figure_(std::move(figure)) {
    int64_t last = 1;
    for (const Side* side : sides) {
      for (const Entry& entry : side->entries) last = std::max(last, entry.run.value().steps);
    }
    width_ = std::max(ceil_div(last, kPoints), std::min(least_width, ceil_div(last, 20)));
    for (const Side* side : sides) {
      for (const Entry& entry : side->entries) {
        for (const int64_t step : entry.run.value().figure(figure_).steps) {
          int64_t& end = ends_[ceil_div(step, width_)];
          end = std::max(end, step);
        }
      }
    }
  }

  bool empty() const { return ends_.empty(); }

  ordered_json chart(const std::string& title, const std::string& caption) const {
    ordered_json chart{{"title", title}, {"caption", caption}, {"lines", ordered_json::array()}};
    for (const auto& [index, end] : ends_) chart["steps"].push_back(end);
    return chart;
  }

  /// `across` gets the seeds' values at each point, less those of `less` if that is given.
  Values line(const Side& side, Reduce across, const Side* less = nullptr, Reduce within = finite_mean_of) const {
    Values points;
    for (const auto& [index, end] : ends_) {
      const auto at = [&, last = end, first = (index - 1) * width_ + 1](const Entry& entry) {
        return within(entry.run.value().figure(figure_).between(first, last));
      };
      Values seeds;
      for (size_t seed = 0; seed < side.entries.size(); ++seed) {
        seeds.push_back(at(side.entries[seed]) - (less != nullptr ? at(less->entries[seed]) : 0));
      }
      points.push_back(with_digits(across(seeds), kDigits));
    }
    return points;
  }

 private:
  std::string figure_;
  int64_t width_ = 1;
  std::map<int64_t, int64_t> ends_;  ///< the last step of each stretch that has any
};

void add_curves(ordered_json& charts, std::span<const Side* const> sides, const std::string& figure,
                const std::string& title) {
  const Thinned thinned(sides, figure);
  if (thinned.empty()) return;
  const bool has_seeds = sides.front()->entries.size() > 1;
  ordered_json curves = thinned.chart(title, has_seeds ? "The mean of the seeds." : "");
  for (const Side* side : sides)
    curves["lines"].push_back({{"name", side->name}, {"values", thinned.line(*side, finite_mean_of)}});
  charts.push_back(curves);
  if (sides.size() == 1) return;

  const Side& baseline = *sides.front();
  const Thinned coarse(sides, figure, figure == "valid_loss" ? 1 : kLeastStepsInPoint);
  ordered_json gaps = coarse.chart(
      fmt::format("{}, less {}'s", title, baseline.name),
      has_seeds ? fmt::format("The band is ± one standard deviation between {}'s own seeds.", baseline.name)
                : "One seed shows no band of noise.");
  for (const Side* side : sides.subspan(1)) {
    gaps["lines"].push_back({{"name", side->name}, {"values", coarse.line(*side, finite_mean_of, &baseline)}});
  }
  gaps["band"] = coarse.line(baseline, deviation_of);
  charts.push_back(gaps);
}

ordered_json worst_tensors(const HealthTable& table) {
  std::vector<TensorHealth> tensors = table.list().tensors;
  std::ranges::stable_sort(tensors, std::greater(), harm_of);
  ordered_json list = ordered_json::array();
  for (const TensorHealth& tensor : std::span(tensors).first(std::min(tensors.size(), kWorstTensors))) {
    list.emplace_back(figures_in_log(tensor))["name"] = tensor.name;
  }
  return list;
}

}  // namespace

ordered_json charts_of(std::span<const Side* const> sides) {
  ordered_json charts = ordered_json::array();
  add_curves(charts, sides, "reward", "Reward");
  if (charts.empty()) add_curves(charts, sides, "loss", "Training loss");
  add_curves(charts, sides, "valid_loss", "Validation loss");
  const auto add = [&](const char* figure, const char* title, const char* caption, Thinned::Reduce reduce) {
    const Thinned thinned(sides, figure);
    if (thinned.empty()) return;
    ordered_json& chart = charts.emplace_back(thinned.chart(title, caption));
    for (const Side* side : sides)
      chart["lines"].push_back({{"name", side->name}, {"values", thinned.line(*side, reduce, nullptr, reduce)}});
  };
  add("valid_chrf", "Validation chrF", "Greedy, on the first validation sentences.", finite_mean_of);
  add("lr", "Learning rate", "", finite_mean_of);
  add("grad_norm", "Gradient norm", "The largest at each point, so that no spike is lost.", finite_most);
  add("max_expert_load", "Busiest expert", "Its load over the mean, in the worst layer.", finite_mean_of);
  const bool on_gpu = sides.back()->entries.front().run.value().last("gpu") == true;
  add("tokens_per_second", "Tokens a second", on_gpu ? "" : "On a CPU, where FP8 is emulated.",
      [](std::span<const double> values) {
        return median_of({values.begin(), values.end()});
      });
  return charts;
}

ordered_json expert_loads_of(const Side& side) {
  ordered_json map;
  for (const auto& [layer, loads] : side.entries.front().run.value().expert_loads) {
    map["name"] = side.name;
    map["layers"].push_back(layer_prefix(layer) + "mlp");
    const double mean = finite_mean_of(loads);
    for (size_t expert = 0; expert < loads.size(); ++expert) {
      map["experts"][expert] = expert;
      map["loads"][expert].push_back(with_digits(loads[expert] / mean, kDigits));
    }
  }
  return map;
}

ordered_json health_of(const Side& side) {
  std::map<int64_t, HealthTable> columns;
  HealthTable worst;
  for (const Entry& entry : side.entries) {
    for (const auto& [step, table] : entry.run.value().health) {
      columns[step].merge(table.list());
      worst.merge(table.list());
    }
  }
  if (worst.layers.empty()) return {};
  std::vector<std::string> layers;
  layers.reserve(worst.layers.size());
  for (const auto& [name, error] : worst.layers) layers.push_back(name);
  std::ranges::stable_sort(layers, {}, [](const std::string& name) { return block_of(name).value_or(INT64_MAX); });

  ordered_json health{{"name", side.name}, {"layers", layers}};
  for (const auto& [step, table] : columns) {
    std::map<std::string, double> lost;
    for (const auto& [name, tensor] : table.tensors)
      lost[sublayer_of(name)] = std::fmax(lost[sublayer_of(name)], tensor.saturated + tensor.flushed);
    const auto column = [&](const std::map<std::string, double>& values) {
      Values cells;
      cells.reserve(layers.size());
      for (const std::string& layer : layers)
        cells.push_back(values.contains(layer) ? with_digits(values.at(layer), kDigits) : NAN);
      return cells;
    };
    health["steps"].push_back(step);
    health["errors"].push_back(column(table.layers));
    health["lost"].push_back(column(lost));
  }
  health["tensors"] = worst_tensors(worst);
  return health;
}

}  // namespace octavo
