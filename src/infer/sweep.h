#pragma once

// Throughput against latency.

#include "infer/benchmark.h"

namespace octavo {

struct Curve {
  std::string name;
  std::vector<ServingResult> points;  ///< by their concurrency

  /// The quickest point at which 95% of requests keep their mean time between tokens under the bound. Null if none.
  const ServingResult* best_under(double seconds) const;
};

/// Runs `workload` with staggered clients, whose number it moves towards each bound in turn.
std::vector<ServingResult> sweep_clients(Engine& engine, Backend& backend, Workload workload,
                                         std::span<const double> bounds);

/// An SVG.
std::string draw_curves(std::span<const Curve> curves, std::span<const double> bounds, std::string_view title);

}  // namespace octavo
