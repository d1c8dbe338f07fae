#include "infer/kv_cache.h"

#include "core/error.h"

namespace octavo {
namespace {

Tensor place_dense(Arena& arena, DType dtype, int64_t rows, int64_t cols) {
  return Tensor::dense(arena.bytes(rows * cols * size_of(dtype)), dtype, rows, cols);
}

/// Of one layer's page. All layers' pages are rows of one matrix.
int64_t page_elements(const ModelConfig& config) {
  const Heads& heads = config.layers.front().attention().heads;
  for (const LayerSpec& layer : config.layers) {
    const Heads& own = layer.attention().heads;
    if (own.queries != heads.queries || own.keys != heads.keys || own.size != heads.size) {
      fail("the KV cache needs the same heads in every layer");
    }
  }
  return PagedCache::page_elements(heads);
}

}  // namespace

KvCache::KvCache(Arena& arena, const ModelConfig& config, DType dtype, int64_t page_count)
    : pages(place_dense(arena, dtype, std::ssize(config.layers) * page_count, page_elements(config))),
      contents(place_dense(arena, DType::i32, page_count, kPageSize)) {
  for (int64_t layer = 0; layer < std::ssize(config.layers); ++layer) {
    const int64_t cols = 2 * config.layers[layer].attention().heads.key_cols();
    layers.push_back({pages.slice_rows(layer * page_count, page_count),
                      is_fp8(dtype) ? place_dense(arena, DType::f32, 2, padded(cols)).slice_cols(0, cols) : Tensor{}});
  }
}

int64_t KvCache::page_bytes(const ModelConfig& config, DType dtype) {
  return std::ssize(config.layers) * page_elements(config) * size_of(dtype) + kPageSize * size_of(DType::i32);
}

}  // namespace octavo
