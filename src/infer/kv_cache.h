#pragma once

#include "core/arena.h"
#include "model/arch/config.h"
#include "ops/paged.h"

namespace octavo {

/// Every layer's pages.
struct KvCache {
  KvCache(Arena& arena, const ModelConfig& config, DType dtype, int64_t page_count);

  static int64_t page_bytes(const ModelConfig& config, DType dtype);

  Tensor pages;     ///< see CopyPages
  Tensor contents;  ///< likewise
  std::vector<PagedCache> layers;
};

}  // namespace octavo
