#pragma once

#include <memory>

#include "ops/backend.h"

namespace octavo::cpu {

/// The reference back end. It rounds where the GPU does, and its results never depend on the number of threads.
std::unique_ptr<Backend> open_backend();

}  // namespace octavo::cpu
