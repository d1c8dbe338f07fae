#pragma once

#include "infer/schedule/request.h"
#include "model/arch/config.h"
#include "model/decoder.h"

namespace octavo {

/// The division that wastes least. `needs_full` makes room for a draft model, whose layers may have no windows.
CacheGroups choose_cache_groups(const ModelConfig& config, int64_t context, bool needs_full);

/// Every layer's keys and values, or its recurrent states.
struct KvCache {
  KvCache(Arena& arena, const ModelConfig& config, DType dtype, const RequestLimits& limits);

  /// For each of RequestLimits::cache_pages.
  static int64_t page_bytes(const ModelConfig& config, DType dtype, RequestLimits limits);
  /// For each of RequestLimits::state_slots. 0 unless the model is a hybrid.
  static int64_t slot_bytes(const ModelConfig& config);

  CacheGroups groups;
  int64_t frame_count;
  Tensor frames;    ///< all the frames of each group's first layer, then of its second, and so on
  Tensor contents;  ///< see Sample
  std::vector<CachedLayer> layers;
};

}  // namespace octavo
