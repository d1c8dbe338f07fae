// All that writes to the paged cache.

#include "backend/cuda/cache_write.cuh"
#include "backend/cuda/head_vector.cuh"

namespace octavo::cuda {
namespace {

/// A thread takes a pack and its partner in the other half of the head.
__global__ void write_packs(const __grid_constant__ CacheWrite op, int first_head, int heads) {
  const int half = static_cast<int>(op.heads.size) / 2;
  const int index = blockIdx.y * kThreads + threadIdx.x;
  const int col = index % (half / kPack) * kPack;
  const int head = first_head + index / (half / kPack);
  const int64_t row = blockIdx.x;
  follow_earlier_kernel();
  if (head >= heads) return;
  const HeadPlace place(op, element<int32_t>(op.rows.slots, row), head);
  Pack packs[] = {Fast::unpack(Fast::load(*place.source, row, place.source_col + col)),
                  Fast::unpack(Fast::load(*place.source, row, place.source_col + half + col))};
  write_pair(op, place, row, element<int32_t>(op.rows.positions, row), col, packs);
}

/// An element and its partner, of any type. `inverse` is that of the head's deviation.
__device__ void write_element_pair(const CacheWrite& op, const HeadPlace& place, int64_t row, int col, float inverse) {
  const int size = static_cast<int>(op.heads.size);
  const int half = (size + 1) / 2;
  const int count = col + half < size ? 2 : 1;
  float values[2] = {};
  for (int n = 0; n < count; ++n) {
    values[n] = load_one(*place.source, row, place.source_col + n * half + col);
    if (place.norm != nullptr)
      values[n] *= inverse * (load_one(place.norm->gain, 0, n * half + col) + place.norm->gain_offset);
  }
  if (place.turns) {
    const float* angles = address<float>(*place.table, element<int32_t>(op.rows.positions, row));
    const float cosine = angles[col];
    const float sine = angles[half + col];
    const float low = values[0] * cosine - values[1] * sine;
    values[1] = values[1] * cosine + values[0] * sine;
    values[0] = low;
  }
  const Tensor& pages = op.cache.pages;
  for (int n = 0; n < count; ++n) {
    const int at = n * half + col;
    if (place.is_query) {
      store_one(op.q, row, place.source_col + at, values[n]);
    } else if (place.slot >= 0 && pages.dtype != DType::e4m3) {
      store_one(pages, place.slot / kPageSize, place.page_col + at, values[n]);
    } else if (place.slot >= 0) {
      const float centred = values[n] - load_one(op.cache.calibration, 0, place.calibration_col + at);
      *address<uint8_t>(pages, place.slot / kPageSize, place.page_col + at) = __nv_cvt_float_to_fp8(
          centred / load_one(op.cache.calibration, 1, place.calibration_col + at), __NV_SATFINITE, __NV_E4M3);
    }
  }
}

/// A warp takes a head.
__global__ void write_elements(const __grid_constant__ CacheWrite op, int first_head, int heads) {
  const int size = static_cast<int>(op.heads.size);
  const int head = first_head + blockIdx.y * kWarps + threadIdx.x / kWarp;
  const int64_t row = blockIdx.x;
  follow_earlier_kernel();
  if (head >= heads) return;
  const HeadPlace place(op, element<int32_t>(op.rows.slots, row), head);
  float inverse = 1;
  if (place.norm != nullptr) {
    const HeadVector x = HeadVector::load(*place.source, row, place.source_col / size, size);
    inverse = rsqrtf(x.dot(x) / static_cast<float>(size) + place.norm->epsilon);
  }
  for (int col = lane(); col < (size + 1) / 2; col += kWarp) write_element_pair(op, place, row, col, inverse);
}

/// A block copies one page of one part.
__global__ void copy_pages(const __grid_constant__ CopyPages op, int place_bytes) {
  const PageCopy copy = op.copies[blockIdx.x];
  const int units_in_run = place_bytes * kPageSize / sizeof(uint4);
  const int used_units = static_cast<int>(ceil_div(copy.places * place_bytes, sizeof(uint4)));
  const auto page = [&](int32_t number) {
    return static_cast<uint4*>(op.pages.data) + (blockIdx.y * op.part_pages + number) * op.runs * units_in_run;
  };
  const uint4* __restrict__ from = page(copy.from);
  uint4* __restrict__ to = page(copy.to);
#pragma unroll 4
  for (int index = threadIdx.x; index < op.runs * used_units; index += kThreads) {
    const int unit = index / used_units * units_in_run + index % used_units;
    to[unit] = from[unit];
  }
}

__global__ void place_tokens(const PlaceTokens op) {
  const int64_t row = global_thread();
  if (row >= op.tokens.cols) return;
  int32_t& token = element<int32_t>(op.tokens, row);
  if (token < 0) token = op.chosen[~token].id;
  if (const int32_t slot = element<int32_t>(op.slots, row); slot >= 0) element<int32_t>(op.contents, slot) = token;
}

__global__ void local_ids(const LocalIds op) {
  const int64_t row = global_thread();
  if (row >= op.ids.cols) return;
  const int32_t id = element<int32_t>(op.ids, row) - op.first;
  element<int32_t>(op.out, row) = id >= 0 && id < op.count ? id : -1;
}

}  // namespace

void execute(const CacheWrite& op, const Queue& queue) {
  const bool packs = writes_whole_packs(op);
  const int first_head = op.rotary_table ? 0 : static_cast<int>(op.heads.queries);
  const int heads = static_cast<int>(op.heads.queries + 2 * op.heads.keys);
  const int64_t threads = (heads - first_head) * (packs ? op.heads.size / (2 * kPack) : kWarp);
  launch_as(queue, {.blocks = {static_cast<unsigned>(op.q.rows), blocks_for(threads)}, .follows = true},
            packs ? write_packs : write_elements, op, first_head, heads);
}

void execute(const CopyPages& op, const Queue& queue) {
  launch(queue, copy_pages, {static_cast<unsigned>(op.count), static_cast<unsigned>(op.pages.rows / op.part_pages)}, op,
         static_cast<int>(op.pages.row_bytes() / op.runs / kPageSize));
}

void execute(const PlaceTokens& op, const Queue& queue) { launch(queue, place_tokens, blocks_for(op.tokens.cols), op); }

void execute(const LocalIds& op, const Queue& queue) { launch(queue, local_ids, blocks_for(op.ids.cols), op); }

}  // namespace octavo::cuda
