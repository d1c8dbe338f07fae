#pragma once

// Each runs the op a row at a time and returns true, or else does nothing.

#include "backend/cuda/execute.h"

namespace octavo::cuda {

bool run_by_rows(const Cast& op, const Queue& queue);
bool run_by_rows(const Gather& op, const Queue& queue);
bool run_by_rows(const Dispatch& op, const Queue& queue);
bool run_by_rows(const Norm& op, const Queue& queue);
bool run_by_rows(const Activation& op, const Queue& queue);

}  // namespace octavo::cuda
