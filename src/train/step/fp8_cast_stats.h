#pragma once

#include "model/health.h"
#include "nn/context.h"

namespace octavo {

/// Counts what FP8 makes of each labelled tensor. A producer's FP32 values never reach memory, so it runs again under
/// other scales, and its codes are counted. That takes no memory, and waits for the device.
class Fp8CastStats final : public Inspector {
 public:
  /// Keeps a reference to the names, which go by label.
  explicit Fp8CastStats(const std::vector<std::string>& names) : names_(names), tallies_(names.size()) {}

  void inspect(const Context& context, std::span<const Layouts> outputs, const Trial& trial,
               const Backend::Work& run) override;

  /// Of those that were cast, over all their casts.
  std::vector<TensorHealth> results() const;

 private:
  struct Tally {
    int64_t values = 0;
    int64_t nonzero = 0;
    int64_t saturated = 0;
    int64_t flushed = 0;
    double rounding = 0;  ///< the squared error of those below the normal range, as scaled
    double squares = 0;   ///< of the codes' values
    float amax = 0;
    float scale = 0;
  };

  const std::vector<std::string>& names_;
  std::vector<Tally> tallies_;
};

}  // namespace octavo
