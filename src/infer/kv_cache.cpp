#include "infer/kv_cache.h"

#include "core/error.h"

namespace octavo {
namespace {

Tensor place_dense(Arena& arena, DType dtype, int64_t rows, int64_t cols) {
  return Tensor::dense(arena.bytes(rows * cols * size_of(dtype)), dtype, rows, cols);
}

/// Of one layer's page. All layers' pages are rows of one matrix.
int64_t page_elements(const ModelConfig& config) {
  const Heads heads = config.attentions().front().heads;
  for (const AttentionSpec& attention : config.attentions()) {
    const Heads& own = attention.heads;
    if (own.queries != heads.queries || own.keys != heads.keys || own.size != heads.size) {
      fail("the KV cache needs the same heads in every layer");
    }
  }
  return PagedCache::page_elements(heads);
}

bool is_windowed(const AttentionSpec& attention, const CacheGroups& groups) {
  return attention.window > 0 && attention.window <= groups.window;
}

int64_t count_windowed(const ModelConfig& config, const CacheGroups& groups) {
  return std::ranges::count_if(config.attentions(), [&](const AttentionSpec& one) { return is_windowed(one, groups); });
}

int64_t layers_in_group(const ModelConfig& config, const CacheGroups& groups) {
  const int64_t windowed = count_windowed(config, groups);
  return std::max(ceil_div(std::ssize(config.attentions()) - windowed, std::max<int64_t>(groups.full, 1)),
                  ceil_div(windowed, std::max<int64_t>(groups.windowed, 1)));
}

}  // namespace

CacheGroups choose_cache_groups(const ModelConfig& config, int64_t context, bool needs_full) {
  constexpr int64_t kMostGroups = 8;  // each has lists of its own in every step
  CacheGroups best;
  const std::vector<AttentionSpec> attentions = config.attentions();
  for (const AttentionSpec& attention : attentions) {
    const CacheGroups own{.window = attention.window};
    if (own.window_pages() < pages_for(context)) best.window = std::max(best.window, own.window);
  }
  const int64_t windowed = count_windowed(config, best);
  const int64_t full = std::max<int64_t>(std::ssize(attentions) - windowed, needs_full ? 1 : 0);
  int64_t least_layers = INT64_MAX;
  for (int64_t size = std::ssize(attentions); windowed > 0 && size > 0; --size) {
    const CacheGroups groups{ceil_div(full, size), ceil_div(windowed, size), best.window};
    if (groups.count() > kMostGroups || groups.count() * size >= least_layers) continue;
    least_layers = groups.count() * size;
    best = groups;
  }
  return best;
}

KvCache::KvCache(Arena& arena, const ModelConfig& config, DType dtype, const RequestLimits& limits)
    : groups(limits.groups),
      frame_count(limits.frames()),
      frames(place_dense(arena, dtype, layers_in_group(config, groups) * frame_count, page_elements(config))),
      contents(place_dense(arena, DType::i32, limits.all_pages(), kPageSize)) {
  const int64_t size = layers_in_group(config, groups);
  int64_t next_full = 0;
  int64_t next_windowed = groups.full * size;
  for (const LayerSpec& layer : config.layers) {
    if (const DeltaNetSpec* delta_net = layer.delta_net()) {
      layers.push_back(
          {.state_slots = place_dense(arena, DType::f32, limits.state_slots, delta_net->shape.slot_floats())});
      continue;
    }
    const int64_t place = is_windowed(layer.attention(), groups) ? next_windowed++ : next_full++;
    const int64_t cols = 2 * layer.attention().heads.key_cols();
    layers.push_back({{frames.slice_rows(place % size * frame_count, frame_count),
                       is_fp8(dtype) ? place_dense(arena, DType::f32, 2, padded(cols)).slice_cols(0, cols) : Tensor{}},
                      static_cast<size_t>(place / size)});
  }
}

int64_t KvCache::slot_bytes(const ModelConfig& config) {
  int64_t floats = 0;
  for (const LayerSpec& layer : config.layers)
    floats += layer.delta_net() != nullptr ? layer.delta_net()->shape.slot_floats() : 0;
  return floats * size_of(DType::f32);
}

int64_t KvCache::page_bytes(const ModelConfig& config, DType dtype, RequestLimits limits) {
  limits.cache_pages = limits.context = 1;
  return limits.frames() * layers_in_group(config, limits.groups) * page_elements(config) * size_of(dtype) +
         limits.all_pages() * kPageSize * size_of(DType::i32);
}

}  // namespace octavo
