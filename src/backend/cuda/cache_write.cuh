#pragma once

// How a thread norms and turns its part of a head, and puts it in its place.

#include <bit>

#include "backend/cuda/attention/page_formats.cuh"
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
    norm = is_value || op.key_norm.gain.data == nullptr ? nullptr : is_query ? &op.query_norm : &op.key_norm;
    source = is_query ? &op.q : is_value ? &op.v : &op.k;
    source_col = own * op.heads.size;
    calibration_col = stored * op.heads.size;
    page_col = PagedCache::key_offset(slot, own, op.heads.size) + (is_value ? kPageSize * op.heads.size : 0);
  }

  int32_t slot;
  bool is_query;
  bool turns;
  const Tensor* table;
  const NormWeights* norm;  ///< null for none
  const Tensor* source;
  int64_t source_col;
  int64_t calibration_col;
  int64_t page_col;
};

inline bool writes_whole_packs(const CacheWrite& op) {
  return Fast::suits({op.q, op.k, op.v, op.query_norm.gain, op.key_norm.gain}) && op.heads.size % (2 * kPack) == 0 &&
         op.cache.pages.dtype != DType::f32 && (!op.rotary_table || turns_whole_packs({op.rotary_table}, op.q)) &&
         (!op.key_norm.gain || std::has_single_bit<uint64_t>(op.heads.size));
}

/// RMSNorm of a head that so many neighbouring lanes hold, which is a power of two. All of them call it.
__device__ inline void normalize_head(Pack (&packs)[2], const Fast::Raw (&gains)[2], float epsilon, float gain_offset,
                                      int lanes, int size) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 2 * kPack; ++i) squares = fmaf(packs[i / kPack][i % kPack], packs[i / kPack][i % kPack], squares);
  const unsigned mask = ((1U << lanes) - 1) << (lane() & -lanes);
  for (int distance = 1; distance < lanes; distance *= 2) squares += __shfl_xor_sync(mask, squares, distance);
  const float inverse = rsqrtf(__fdividef(squares, static_cast<float>(size)) + epsilon);
#pragma unroll
  for (int n = 0; n < 2; ++n) {
    const Pack gain = Fast::unpack(gains[n]);
    for (int i = 0; i < kPack; ++i) packs[n][i] *= inverse * (gain[i] + gain_offset);
  }
}

/// Takes the pack at `col` of the head, and its partner in the other half. Neighbouring lanes take the rest.
__device__ inline void write_pair(const CacheWrite& op, const HeadPlace& place, int64_t row, int32_t position, int col,
                                  Pack (&packs)[2]) {
  const int half = static_cast<int>(op.heads.size) / 2;
  if (const NormWeights* norm = place.norm; norm != nullptr) {
    const Fast::Raw gains[] = {Fast::load(norm->gain, 0, col), Fast::load(norm->gain, 0, half + col)};
    normalize_head(packs, gains, norm->epsilon, norm->gain_offset, half / kPack, 2 * half);
  }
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
      *reinterpret_cast<uint2*>(address<uint8_t>(pages, place.slot / kPageSize, place.page_col + at)) =
          Calibration::load(op.cache, place.calibration_col + at).codes_of(packs[n]);
    }
  }
}

}  // namespace octavo::cuda
