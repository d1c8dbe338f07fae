#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <map>
#include <span>

#include "model/health.h"

namespace octavo {

/// One figure of a run, at the steps that have it.
struct Series {
  std::vector<int64_t> steps;
  std::vector<double> values;  ///< NaN where it was not finite

  /// Of the steps from `first` to `last`.
  std::span<const double> between(int64_t first, int64_t last) const;
};

/// Orders tensors from the best held to the worst.
double harm_of(const TensorHealth& tensor);

/// Health figures by name, which lets them be merged.
struct HealthTable {
  std::map<std::string, double> layers;
  std::map<std::string, TensorHealth> tensors;

  /// Keeps the worse of each layer, and of each tensor.
  void merge(const Health& health);
  Health list() const;
};

/// What a run's folder says of it, whether it has finished or not.
struct RunRecord {
  static constexpr int64_t kHealthColumns = 60;

  /// Refuses a folder that holds no run.
  static RunRecord read(const std::filesystem::path& folder);
  static bool exists_in(const std::filesystem::path& folder);

  std::filesystem::path folder;
  std::string settings;  ///< the text of run.toml
  std::vector<nlohmann::json> events;
  std::map<std::string, Series> figures;  ///< by their names in metrics.jsonl
  int64_t steps = 0;
  int64_t skipped = 0;
  std::map<int64_t, HealthTable> health;  ///< by the last step of each stretch, of which there are few
  /// Each layer and tensor at its second worst, since one bad step is not a lasting fault. At its worst, if that is
  /// all.
  HealthTable lasting;
  std::map<int64_t, std::vector<double>> expert_loads;  ///< by the layer, from the last line of experts.jsonl

  const Series& figure(const std::string& name) const;
  /// From the last event that has this key, or else null.
  nlohmann::json last(const char* key) const;
  /// "finish", "stop", "divergence", "failure", or empty for a run that is going or was killed.
  std::string ending() const;
  int64_t alarms() const;
  bool has_alarm(const nlohmann::json& cause) const;
  /// Gradient norms far above those just before them.
  int64_t spikes() const;
  double tokens_per_second() const;
  /// The most of any of its starts, or NaN.
  double peak_gib() const;
};

}  // namespace octavo
