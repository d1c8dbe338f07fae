#pragma once

// How the tensor cores read each type of cache. One instruction widens E4M3 to FP16, so an FP8 cache is multiplied in
// that. Its calibration costs the inner loops nothing: the keys' scales go into the queries, their centres shift all of
// a query's scores alike, and the values' are applied to the result.

#include "backend/cuda/codes.cuh"
#include "backend/cuda/launch.cuh"

namespace octavo::cuda {

struct Bf16Pages {
  static constexpr int kBytes = 2;
  static constexpr bool kFp8 = false;

  __device__ static uint32_t pair(float low, float high) { return Fast::pair(low, high); }
  /// The `index`th pair of some stored words, as the tensor cores take it.
  __device__ static uint32_t widen(const uint32_t* words, int index) { return words[index]; }
};

struct Fp8Pages {
  static constexpr int kBytes = 1;
  static constexpr bool kFp8 = true;

  __device__ static uint32_t pair(float low, float high) {
    uint32_t word;
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
  }

  __device__ static uint32_t widen(const uint32_t* words, int index) {
    const auto codes = static_cast<__nv_fp8x2_storage_t>(words[index / 2] >> (index % 2 * 16));
    return __builtin_bit_cast(uint32_t, __nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3));
  }
};

/// Of eight columns of an FP8 cache.
struct Calibration {
  Pack centres;
  Pack scales;

  __device__ static Calibration load(const float* centres, int64_t stride) {
    return {load_floats(centres), load_floats(centres + stride)};
  }
  __device__ static Calibration load(const PagedCache& cache, int64_t col) {
    return load(address<float>(cache.calibration, 0, col), cache.calibration.stride);
  }

  __device__ uint2 codes_of(Pack values) const {
    for (int i = 0; i < kPack; ++i) values[i] = __fdividef(values[i] - centres[i], scales[i]);
    return encode<__NV_E4M3>(values, 1);
  }

  __device__ Pack real_values(Pack codes) const {
    for (int i = 0; i < kPack; ++i) codes[i] = fmaf(codes[i], scales[i], centres[i]);
    return codes;
  }

  __device__ uint4 scaled_query(const Pack& q) const {
    const auto pair = [&](int i) { return Fp8Pages::pair(q[i] * scales[i], q[i + 1] * scales[i + 1]); };
    return {pair(0), pair(2), pair(4), pair(6)};
  }
};

/// Eight columns of a query, in the type of the products and with the keys' scales.
template <class Pages>
__device__ uint4 scaled_query(const PagedAttention& op, const Fast::Raw& raw, int key_col) {
  if constexpr (!Pages::kFp8) return raw;
  return Calibration::load(op.cache, key_col).scaled_query(Fast::unpack(raw));
}

/// Eight columns of the result, from the weighted sum of the stored values.
template <class Pages>
__device__ Fast::Raw real_values(const PagedAttention& op, Pack sums, float inverse_total, int key_col) {
  for (float& sum : sums.values) sum *= inverse_total;
  if constexpr (Pages::kFp8) sums = Calibration::load(op.cache, op.heads.key_cols() + key_col).real_values(sums);
  return Fast::pack(sums);
}

__device__ inline int first_key_of(const PagedAttention& op, int position) {
  return op.window > 0 ? static_cast<int>(max(position + 1 - op.window, int64_t{0})) : 0;
}

inline bool suits_tensor_cores(const PagedAttention& op) {
  return Fast::suits({op.q, op.out}) && op.cache.pages.dtype != DType::f32 &&
         (op.heads.size == 64 || op.heads.size == 96 || op.heads.size == 128 || op.heads.size == 256);
}

/// Calls `run(Pages{}, size)` with the type of the cache and the head size as a constant.
template <class Run>
void with_format(bool fp8, int64_t head_size, Run run) {
  const auto with_size = [&](auto pages) {
    switch (head_size) {
      case 64: return run(pages, std::integral_constant<int, 64>{});
      case 96: return run(pages, std::integral_constant<int, 96>{});
      case 128: return run(pages, std::integral_constant<int, 128>{});
      default: return run(pages, std::integral_constant<int, 256>{});
    }
  };
  fp8 ? with_size(Fp8Pages{}) : with_size(Bf16Pages{});
}

template <class Run>
void with_format_of(const PagedAttention& op, Run run) {
  with_format(op.cache.pages.dtype == DType::e4m3, op.heads.size, run);
}

}  // namespace octavo::cuda
