#include "compare/run_record.h"

#include "core/statistics.h"
#include "io/json.h"
#include "io/json_lines.h"
#include "train/event_log.h"
#include "train/metrics.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

void read_metrics(RunRecord& run) {
  read_log(RunFolder::metrics_in(run.folder), [&](const json& line) {
    const int64_t step = line["step"];
    if (step <= run.steps || step > INT32_MAX) return true;
    run.steps = step;
    run.skipped += line.contains("skipped") ? 1 : 0;
    for (const char* name :
         {"loss", "grad_norm", "tokens_per_second", "valid_loss", "reward", "lr", "valid_chrf", "initial_valid_loss"}) {
      if (!line.contains(name)) continue;
      Series& series = run.figures[name];
      series.steps.push_back(step);
      series.values.push_back(number_in(line, name));
    }
    return true;
  });
}

void read_health(RunRecord& run) {
  const double planned = number_of(run.last("planned_steps"));
  const int64_t last =
      planned > 0 && planned <= INT32_MAX ? std::max(static_cast<int64_t>(planned), run.steps) : run.steps;
  const int64_t width = ceil_div(std::max<int64_t>(last, 1), RunRecord::kHealthColumns);
  HealthTable worst;
  read_log(RunFolder::health_in(run.folder), [&](const json& line) {
    const int64_t step = line["step"];
    if (step < 1 || step > run.steps) return true;
    const Health health = health_in(line);
    run.health[step == 1 ? 1 : std::min(round_up(step, width), last)].merge(health);
    Health lesser;
    for (const LayerError& layer : health.layers) {
      if (worst.layers.contains(layer.name))
        lesser.layers.push_back({layer.name, std::min(layer.error, worst.layers[layer.name])});
    }
    for (const TensorHealth& tensor : health.tensors) {
      if (worst.tensors.contains(tensor.name))
        lesser.tensors.push_back(std::ranges::min(tensor, worst.tensors[tensor.name], {}, harm_of));
    }
    run.lasting.merge(lesser);
    worst.merge(health);
    return true;
  });
  run.lasting.layers.merge(worst.layers);
  run.lasting.tensors.merge(worst.tensors);
}

void read_expert_loads(RunRecord& run) {
  json last;
  read_log(RunFolder::experts_in(run.folder), [&](const json& line) {
    refuse_newer_format(line, kExpertsLogVersion, RunFolder::experts_in(run.folder));
    if (line["step"] <= run.steps) last = line.value("loads", json());
    return true;
  });
  for (const auto& layer : last.items()) {
    for (const json& load : layer.value())
      run.expert_loads[std::strtoll(layer.key().c_str(), nullptr, 10)].push_back(number_of(load));
  }
}

}  // namespace

double harm_of(const TensorHealth& tensor) {
  return std::isfinite(tensor.amax) ? std::max(tensor.saturated, tensor.underflow) + tensor.flushed * 1e-3 : 2;
}

std::span<const double> Series::between(int64_t first, int64_t last) const {
  const auto begin = std::ranges::lower_bound(steps, first);
  const auto end = std::upper_bound(begin, steps.end(), last);
  return std::span(values).subspan(begin - steps.begin(), end - begin);
}

void HealthTable::merge(const Health& health) {
  for (const LayerError& layer : health.layers) layers[layer.name] = std::fmax(layers[layer.name], layer.error);
  for (const TensorHealth& tensor : health.tensors) {
    TensorHealth& kept = tensors.try_emplace(tensor.name, tensor).first->second;
    if (harm_of(tensor) > harm_of(kept)) kept = tensor;
  }
}

Health HealthTable::list() const {
  Health health;
  for (const auto& [name, error] : layers) health.layers.push_back({name, error});
  for (const auto& [name, tensor] : tensors) health.tensors.push_back(tensor);
  return health;
}

bool RunRecord::exists_in(const fs::path& folder) {
  std::error_code absent;
  return fs::exists(RunFolder::settings_in(folder), absent) || fs::exists(RunFolder::metrics_in(folder), absent);
}

RunRecord RunRecord::read(const fs::path& folder) {
  if (!exists_in(folder))
    reject("{} is no run: it has neither run.toml nor metrics.jsonl; name the --out of `octavo train`",
           folder.string());
  RunRecord run{.folder = folder, .events = EventLog(RunFolder::events_in(folder)).read()};
  if (fs::exists(RunFolder::settings_in(folder))) run.settings = read_file(RunFolder::settings_in(folder));
  read_metrics(run);
  read_health(run);
  read_expert_loads(run);
  return run;
}

const Series& RunRecord::figure(const std::string& name) const {
  static const Series none;
  const auto found = figures.find(name);
  return found != figures.end() ? found->second : none;
}

json RunRecord::last(const char* key) const {
  const auto found =
      std::find_if(events.rbegin(), events.rend(), [&](const json& event) { return event.contains(key); });
  return found != events.rend() ? found->at(key) : json();
}

std::string RunRecord::ending() const {
  if (events.empty()) return fs::exists(folder / "model") ? "finish" : "";
  for (const char* name : {"finish", "stop", "divergence", "failure"}) {
    if (events.back()["event"] == name) return name;
  }
  return "";
}

int64_t RunRecord::alarms() const {
  return std::ranges::count_if(events, [](const json& event) { return event["event"] == "alarm"; });
}

bool RunRecord::has_alarm(const nlohmann::json& cause) const {
  return std::ranges::any_of(events, [&](const json& event) { return event.value("cause", json()) == cause; });
}

int64_t RunRecord::spikes() const {
  constexpr int64_t kWindow = 20;
  constexpr double kFactor = 4;
  const std::vector<double>& norms = figure("grad_norm").values;
  int64_t count = 0;
  for (int64_t first = kWindow; first < std::ssize(norms); first += kWindow) {
    const double usual = median_of({norms.begin() + first - kWindow, norms.begin() + first});
    const auto end = norms.begin() + std::min(first + kWindow, std::ssize(norms));
    if (usual > 0)
      count += std::count_if(norms.begin() + first, end, [&](double norm) { return norm > kFactor * usual; });
  }
  return count;
}

double RunRecord::tokens_per_second() const { return median_of(figure("tokens_per_second").values); }

double RunRecord::peak_gib() const {
  double peak = NAN;
  for (const json& event : events) peak = std::fmax(peak, number_in(event, "peak_bytes"));
  return peak / 0x1p30;
}

}  // namespace octavo
