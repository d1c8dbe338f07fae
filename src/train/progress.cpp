#include "train/progress.h"

#include "core/log.h"

namespace octavo {

std::string describe_speed(double flops, const DeviceInfo& device) {
  const std::string rate =
      flops >= 1e12 ? fmt::format("{:.0f} TFLOP/s", flops / 1e12) : fmt::format("{:.1f} GFLOP/s", flops / 1e9);
  if (device.peak_flops == 0) return rate + ", MFU unknown";
  return fmt::format("{}, MFU {:.0f}% of BF16 peak", rate, 100 * flops / device.peak_flops);
}

void Progress::add(const StepResult& step, double flops) {
  ++window_.steps;
  window_.tokens += step.tokens;
  window_.flops += flops;
  window_.seconds += step.seconds;
  if (std::isfinite(step.loss)) {
    ++window_.finite_steps;
    window_.loss += step.loss;
  }
  // The first line and one for each tenth of the run stay on a terminal, which shows the others in passing.
  const bool milestone = !shown_ || step.step * 10 / steps_ != (step.step - 1) * 10 / steps_;
  if (!milestone && window_.seconds < (log_is_terminal() ? 1 : 30)) return;

  const double rate = static_cast<double>(window_.tokens) / window_.seconds;
  const double left = static_cast<double>(steps_ - step.step) * window_.seconds / static_cast<double>(window_.steps);
  const double loss = window_.finite_steps > 0 ? window_.loss / static_cast<double>(window_.finite_steps) : NAN;
  log_progress(fmt::format(
      "step {}/{} | loss {:.4f}{} | {} tokens/s | {} | {} left", step.step, steps_, loss,
      step.figures.empty() ? "" : fmt::format(" | {} {:.4f}", step.figures[0].first, step.figures[0].second),
      format_count(std::llround(rate)), describe_speed(window_.flops / window_.seconds, device_),
      format_duration(left)));
  if (milestone) keep_progress_line();
  window_ = {};
  shown_ = true;
}

}  // namespace octavo
