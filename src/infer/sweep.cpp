#include "infer/sweep.h"

#include <cmath>

#include "core/log.h"
#include "ops/paged.h"

namespace octavo {
namespace {

constexpr int kMostTriesForBound = 5;
constexpr double kCloseEnough = 0.97;

/// Latency is nearly a straight line in the number of clients. Returns none once a point is close under the bound.
std::optional<int64_t> next_to_try(const std::vector<ServingResult>& points, double bound, int64_t most) {
  const auto over =
      std::ranges::find_if(points, [&](const auto& point) { return !(point.slow_token_seconds < bound); });
  if (over == points.begin() || (over - 1)->slow_token_seconds > kCloseEnough * bound) return {};
  const ServingResult& under = *(over - 1);
  const int64_t limit = over != points.end() ? over->concurrency - 1 : std::min(most, 64 * under.concurrency);
  if (limit <= under.concurrency) return {};
  if (points.size() == 1) return limit;
  const ServingResult& other = over != points.end() ? *over : *(over - 2);
  const double slope = (other.slow_token_seconds - under.slow_token_seconds) /
                       static_cast<double>(other.concurrency - under.concurrency);
  const double more = slope > 0 ? ((1 + kCloseEnough) / 2 * bound - under.slow_token_seconds) / slope : INFINITY;
  return under.concurrency +
         static_cast<int64_t>(std::clamp(more, 1.0, static_cast<double>(limit - under.concurrency)));
}

}  // namespace

const ServingResult* Curve::best_under(double seconds) const {
  const ServingResult* best = nullptr;
  for (const ServingResult& point : points) {
    const bool quicker = best == nullptr || point.output_tokens_per_second > best->output_tokens_per_second;
    if (point.slow_token_seconds < seconds && quicker) best = &point;
  }
  return best;
}

std::vector<ServingResult> sweep_clients(Engine& engine, Backend& backend, Workload workload,
                                         std::span<const double> bounds) {
  const RequestLimits& limits = engine.limits();
  const int64_t most =
      std::min(limits.sequences, limits.cache_pages / (pages_for(workload.input + workload.output / 2) + 4));
  workload.staggered = true;
  std::vector<ServingResult> points;
  const auto measure = [&](int64_t clients) {
    workload.concurrency = workload.requests = clients;
    const ServingResult point = benchmark_serving(engine, backend, workload);
    note("{}: {} tokens/s, {:.2f} ms a token", format_count(clients, "client"),
         format_count(std::llround(point.output_tokens_per_second)), point.slow_token_seconds * 1e3);
    points.insert(std::ranges::lower_bound(points, clients, {}, &ServingResult::concurrency), point);
  };
  measure(1);
  for (const double bound : bounds) {
    for (int tries = 0; tries < kMostTriesForBound; ++tries) {
      const std::optional<int64_t> clients = next_to_try(points, bound, most);
      if (!clients) break;
      measure(*clients);
    }
  }
  return points;
}

}  // namespace octavo
