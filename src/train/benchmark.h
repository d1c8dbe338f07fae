#pragma once

#include "model/profile.h"
#include "train/settings.h"

namespace octavo {

struct BenchmarkSettings {
  std::string shape;  ///< a preset or a config.json
  StepSettings step;
  std::optional<int64_t> steps;  ///< to time; without it, as many as fill `seconds`
  double seconds = 5;
  bool profile = false;
  bool skews_routing = false;  ///< see Model::randomize
};

struct BenchmarkResult {
  DeviceInfo device;
  int64_t parameters = 0;
  double step_seconds = 0;  ///< the mean, by the host's clock
  double tokens_per_second = 0;
  double flops = 0;  ///< a second
  int64_t peak_bytes = 0;
  int64_t planned_bytes = 0;
  double loss = 0;                        ///< of the last step
  std::vector<KindOfWork> profile;        ///< of one more step
  std::optional<double> max_expert_load;  ///< of the last step, in a mixture
};

/// Reads a preset or a config, and gives `step` the sizes that it leaves out.
ModelConfig resolve_shape(const std::string& shape, StepSettings& step);

/// Times whole steps of the Trainer on random weights and tokens, and fills in what `settings` leaves out.
BenchmarkResult benchmark_training(BenchmarkSettings& settings);

}  // namespace octavo
