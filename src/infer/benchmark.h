#pragma once

// Times an engine on random prompts of one length, which run to one length.

#include "infer/engine.h"
#include "model/profile.h"

namespace octavo {

struct Workload {
  int64_t input = 128;
  int64_t output = 128;
  int64_t requests = 0;     ///< that finish while the clock runs
  int64_t concurrency = 0;  ///< clients, each of which sends its next request when it has its answer
  /// The clients start at evenly spread points of a request, and the clock once all are running.
  bool staggered = false;
  double most_seconds = 0;  ///< of a staggered run; 0 for no limit
  int64_t beams = 1;
  double temperature = 0;
  bool profile = false;
  std::vector<std::shared_ptr<const Grammar>> grammars;  ///< which the requests take in turn
  std::vector<AdapterChoice> adapters;                   ///< likewise
};

/// A time that nothing measured is NaN.
struct ServingResult {
  int64_t concurrency = 0;
  double seconds = 0;
  double output_tokens_per_second = 0;
  double requests_per_second = 0;
  double token_seconds = 0;       ///< each request's mean time between tokens: the mean of those
  double slow_token_seconds = 0;  ///< and their 95th percentile
  double first_token_seconds = 0;
  int64_t steps = 0;
  int64_t preemptions = 0;
  std::vector<KindOfWork> profile;  ///< of some steps, with no ceilings yet
};

/// Of a file with a JSON schema on each line. An output fits its schema again and again, and so never has to end.
std::vector<std::shared_ptr<const Grammar>> read_endless_grammars(const std::filesystem::path& file);

/// Leaves the engine idle.
ServingResult benchmark_serving(Engine& engine, Backend& backend, const Workload& workload);

}  // namespace octavo
