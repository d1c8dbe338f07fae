#pragma once

#include "train/step/trainer.h"

namespace octavo {

/// "812 TFLOP/s, MFU 82% of BF16 peak"
std::string describe_speed(double flops, const DeviceInfo& device);

/// The line that shows how a run is going. Its figures are means over the steps since it was last shown.
class Progress {
 public:
  /// Keeps a reference to `steps`, which a plateau may lower.
  Progress(const int64_t& steps, DeviceInfo device) : steps_(steps), device_(std::move(device)) {}

  void add(const StepResult& step, double flops);

 private:
  struct Window {
    int64_t steps = 0;
    int64_t finite_steps = 0;
    int64_t tokens = 0;
    double flops = 0;
    double loss = 0;
    double seconds = 0;
  };

  const int64_t& steps_;
  DeviceInfo device_;
  Window window_;
  bool shown_ = false;
};

}  // namespace octavo
