#include "infer/kv_cache.h"

namespace octavo {
namespace {

Tensor place_dense(Arena& arena, DType dtype, int64_t rows, int64_t cols) {
  return Tensor::dense(arena.bytes(rows * cols * size_of(dtype)), dtype, rows, cols);
}

}  // namespace

KvCache::KvCache(Arena& arena, const ModelConfig& config, DType dtype, int64_t page_count)
    : pages(place_dense(arena, dtype, config.layers * page_count, PagedCache::page_elements(config.heads))),
      contents(place_dense(arena, DType::i32, page_count, kPageSize)) {
  const int64_t cols = 2 * config.heads.key_cols();
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    layers.push_back({pages.slice_rows(layer * page_count, page_count),
                      is_fp8(dtype) ? place_dense(arena, DType::f32, 2, padded(cols)).slice_cols(0, cols) : Tensor{}});
  }
}

int64_t KvCache::page_bytes(const ModelConfig& config, DType dtype) {
  return config.layers * PagedCache::page_elements(config.heads) * size_of(dtype) + kPageSize * size_of(DType::i32);
}

}  // namespace octavo
