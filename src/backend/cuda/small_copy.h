#pragma once

#include "backend/cuda/check.h"

namespace octavo::cuda {

/// Copies a few KB to or from pinned host memory with a kernel, and else returns false. The copy engine would leave the
/// GPU idle for several microseconds on either side.
bool try_small_copy(const void* from, void* to, size_t bytes, cudaStream_t stream);

}  // namespace octavo::cuda
