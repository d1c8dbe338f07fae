#pragma once

// What `octavo plan` predicts, from dry runs of the trainer's own step.

#include "train/plan/simulated_gpu.h"
#include "train/settings.h"

namespace octavo {

struct Cluster {
  int64_t gpus = 1;
  int64_t gpus_per_node = 8;
  SimulatedGpu::Sheet gpu;
  double link = 450;    ///< GB/s that a GPU can send within its machine
  double network = 50;  ///< and to other machines
};

struct PlanRequest {
  std::string model;
  StepSettings step;
  Cluster cluster;
  std::optional<int64_t> tensor;  ///< without these, all are tried
  std::optional<int64_t> experts;
  std::optional<int64_t> zero;
};

struct Forecast {
  MeshShape shape;
  StepSettings step;                                         ///< with its sizes and its recomputation chosen
  std::vector<std::pair<std::string_view, int64_t>> memory;  ///< of a GPU
  int64_t total_memory = 0;
  double bytes_sent = 0;       ///< by a GPU in a step
  double step_seconds = 0;     ///< this and the next are NaN for the CPU
  double waiting_seconds = 0;  ///< of those, for other GPUs

  double tokens_per_second() const {
    return static_cast<double>(step.global_batch.value() * step.sequence.value()) / step_seconds;
  }
};

struct Forecasts {
  ModelConfig config;
  std::vector<Forecast> layouts;  ///< that fit, each at its best, with the fastest first
};

/// Refuses a request that nothing fits.
Forecasts forecast_layouts(const PlanRequest& request);

}  // namespace octavo
