#include <algorithm>
#include <utility>

#include "backend/cpu/execute.h"

namespace octavo::cpu {

void execute(const FitScale& op) { fit_scale(op); }

void execute(const UpdateScales& op) {
  for (int64_t index = 0; index < op.history.rows; ++index) {
    Scale& scale = op.scales[index];
    const float amax = std::exchange(scale.amax, 0);
    if (!is_finite(amax)) continue;
    const std::span history(static_cast<float*>(op.history.at(index)), op.history.cols);
    std::shift_right(history.begin(), history.end(), 1);
    history.front() = amax;
    fit_scale(scale, op.rule == AmaxRule::max ? std::ranges::max(history) : amax, op.margin);
  }
}

void execute(const UpdateManyScales& op) {
  for (const UpdateScales& table : op.tables) execute(table);
}

void execute(const CopyScales& op) {
  for (size_t index = 0; index < op.from.size(); ++index) {
    if (op.from[index] != nullptr) op.to[index] = *op.from[index];
  }
}

}  // namespace octavo::cpu
