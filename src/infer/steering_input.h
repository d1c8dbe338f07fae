#pragma once

#include <map>
#include <optional>

#include "infer/schedule/guide.h"
#include "infer/schedule/step_plan.h"
#include "ops/backend.h"

namespace octavo {

/// The masks and biases of a step on the device. Masks stay there for later steps, which mostly need the same again.
class SteeringInput {
 public:
  /// `samples` is the most in a step, with their padding.
  SteeringInput(Arena& arena, const StepLimits& limits, int64_t samples, int64_t vocabulary);

  /// Queues the copies. Those of the last call must have finished.
  void upload(Backend& backend, std::span<const SteeredSample> steered, int64_t samples);
  /// Has an op read them, from this sample on.
  void steer(Sample& op, int64_t first_sample) const;

 private:
  struct Parts {
    Parts(Arena& arena, int64_t samples, int64_t most_steered, int64_t words);

    Steering* rows;
    LogitBias* biases;
    Tensor masks;
  };

  int64_t most_samples_;
  int64_t most_steered_;
  Parts device_;
  Buffer staging_{nullptr, nullptr};  ///< from the first use on
  std::optional<Parts> host_;
  std::map<Guide::Hash, int32_t> rows_of_masks_;
};

}  // namespace octavo
