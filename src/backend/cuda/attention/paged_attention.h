#pragma once

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// Takes the rows from `first_row` on one by one. For heads of 64, 96, 128 or 256 in BF16.
void run_decoding_attention(const PagedAttention& op, int64_t first_row, int64_t rows, const Queue& queue);

/// Takes the tiles, on Hopper. For the same heads, with at most 128 to a key head. The next kernel starts only once
/// the one before this has finished, so it can read the queries and the cache without waiting.
void run_prompt_attention(const PagedAttention& op, const Queue& queue);

}  // namespace octavo::cuda
