#include "backend/cpu/execute.h"

namespace octavo::cpu {

void execute(const FitScale& op) { fit_scale(op); }

void execute(const UpdateScales& op) {
  for (int64_t index = 0; index < op.history.rows; ++index) update_scale(op, index);
}

}  // namespace octavo::cpu
