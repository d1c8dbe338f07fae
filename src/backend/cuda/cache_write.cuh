#pragma once

// How a thread turns its part of a head, and puts it in its place.

#include "backend/cuda/codes.cuh"
#include "backend/cuda/launch.cuh"
#include "backend/cuda/rotation.cuh"

namespace octavo::cuda {

/// One head of one row, among its queries, keys and values in turn.
struct HeadPlace {
  __device__ HeadPlace(const CacheWrite& op, int32_t row_slot, int head) : slot(row_slot) {
    const int stored = head - static_cast<int>(op.heads.queries);
    const bool is_value = stored >= op.heads.keys;
    const int own = stored < 0 ? head : stored - (is_value ? static_cast<int>(op.heads.keys) : 0);
    is_query = stored < 0;
    turns = !is_value && op.rotary_table.data != nullptr;
    table = is_query && op.query_table.data != nullptr ? &op.query_table : &op.rotary_table;
    source = is_query ? &op.q : is_value ? &op.v : &op.k;
    source_col = own * op.heads.size;
    calibration_col = stored * op.heads.size;
    page_col = PagedCache::key_offset(slot, own, op.heads.size) + (is_value ? kPageSize * op.heads.size : 0);
  }

  int32_t slot;
  bool is_query;
  bool turns;
  const Tensor* table;
  const Tensor* source;
  int64_t source_col;
  int64_t calibration_col;
  int64_t page_col;
};

inline bool writes_whole_packs(const CacheWrite& op) {
  return Fast::suits({op.q, op.k, op.v}) && op.heads.size % (2 * kPack) == 0 && op.cache.pages.dtype != DType::f32 &&
         (!op.rotary_table || turns_whole_packs({op.rotary_table}, op.q));
}

/// Takes the pack at `col` of the head, and its partner in the other half.
__device__ inline void write_pair(const CacheWrite& op, const HeadPlace& place, int64_t row, int32_t position, int col,
                                  Pack (&packs)[2]) {
  const int half = static_cast<int>(op.heads.size) / 2;
  if (place.turns) Angles::load(address<float>(*place.table, position, col), half).turn(packs[0], packs[1]);
  const Tensor& pages = op.cache.pages;
#pragma unroll
  for (int n = 0; n < 2; ++n) {
    const int at = n * half + col;
    if (place.is_query) {
      Fast::store(op.q, row, place.source_col + at, packs[n]);
    } else if (place.slot >= 0 && pages.dtype == DType::bf16) {
      Fast::store(pages, place.slot / kPageSize, place.page_col + at, packs[n]);
    } else if (place.slot >= 0) {
      const Pack centres = load_floats(address<float>(op.cache.calibration, 0, place.calibration_col + at));
      const Pack scales = load_floats(address<float>(op.cache.calibration, 1, place.calibration_col + at));
      for (int i = 0; i < kPack; ++i) packs[n][i] = __fdividef(packs[n][i] - centres[i], scales[i]);
      *reinterpret_cast<uint2*>(address<uint8_t>(pages, place.slot / kPageSize, place.page_col + at)) =
          encode<__NV_E4M3>(packs[n], 1);
    }
  }
}

}  // namespace octavo::cuda
