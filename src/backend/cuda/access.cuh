#pragma once

// Kernels move eight neighbouring values at a time, and are compiled for two ways of doing so: Fast, for aligned
// BF16, and General, for everything else. Loading is apart from unpacking so that many loads can be in flight.

#include <cuda_bf16.h>

#include <initializer_list>

#include "core/formats.h"
#include "core/tensor.h"

namespace octavo::cuda {

constexpr int kPack = 8;

struct Pack {
  float values[kPack];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }

  __device__ void operator+=(const Pack& other) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) values[i] += other[i];
  }

  /// Replaces all but the first `count`.
  __device__ void keep(int64_t count, float filler = 0) {
    if (count >= kPack) return;
#pragma unroll
    for (int i = 0; i < kPack; ++i) values[i] = i < static_cast<int>(count) ? values[i] : filler;
  }
};

template <class T>
__device__ T* address(const Tensor& tensor, int64_t row, int64_t col = 0) {
  return static_cast<T*>(tensor.data) + row * tensor.stride + col;
}

template <class T>
__device__ T& element(const Tensor& vector, int64_t index) {
  return static_cast<T*>(vector.data)[index];
}

__device__ inline float load_one(const Tensor& tensor, int64_t row, int64_t col) {
  if (tensor.dtype == DType::f32) return *address<float>(tensor, row, col);
  return from_bf16(*address<uint16_t>(tensor, row, col));
}

__device__ inline void store_one(const Tensor& tensor, int64_t row, int64_t col, float value) {
  if (tensor.dtype == DType::f32) {
    *address<float>(tensor, row, col) = value;
  } else {
    *address<__nv_bfloat16>(tensor, row, col) = __float2bfloat16_rn(value);
  }
}

/// Of two BF16 values in a word.
__device__ inline float half_of(uint32_t pair, int half) {
  return __uint_as_float(half == 0 ? pair << 16 : pair & 0xffff0000U);
}

struct General {
  static constexpr bool kFast = false;
  using Raw = Pack;

  __device__ static Raw load(const Tensor& tensor, int64_t row, int64_t col) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kPack; ++i) pack[i] = col + i < tensor.cols ? load_one(tensor, row, col + i) : 0.0F;
    return pack;
  }

  __device__ static Pack unpack(const Raw& raw) { return raw; }

  __device__ static void store(const Tensor& tensor, int64_t row, int64_t col, const Pack& pack) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (col + i < tensor.cols) store_one(tensor, row, col + i, pack[i]);
    }
  }
};

struct Fast {
  static constexpr bool kFast = true;
  using Raw = uint4;

  /// Absent tensors pass.
  static bool suits(std::initializer_list<Tensor> tensors) {
    for (const Tensor& tensor : tensors) {
      const bool aligned = reinterpret_cast<uintptr_t>(tensor.data) % sizeof(Raw) == 0 && tensor.stride % kPack == 0;
      if (tensor && (tensor.dtype != DType::bf16 || !aligned)) return false;
    }
    return true;
  }

  /// Past the last column, the values are whatever the padding holds.
  __device__ static Raw load(const Tensor& tensor, int64_t row, int64_t col) {
    return *reinterpret_cast<const Raw*>(address<uint16_t>(tensor, row, col));
  }

  __device__ static Pack unpack(const Raw& raw) {
    const uint32_t words[] = {raw.x, raw.y, raw.z, raw.w};
    Pack pack;
#pragma unroll
    for (int i = 0; i < kPack / 2; ++i) {
      pack[2 * i] = __uint_as_float(words[i] << 16);
      pack[2 * i + 1] = __uint_as_float(words[i] & 0xffff0000U);
    }
    return pack;
  }

  __device__ static uint32_t pair(float low, float high) {
    uint32_t word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
  }

  __device__ static Raw pack(const Pack& values) {
    return {pair(values[0], values[1]), pair(values[2], values[3]), pair(values[4], values[5]),
            pair(values[6], values[7])};
  }

  __device__ static void store(const Tensor& tensor, int64_t row, int64_t col, const Pack& values) {
    const Raw raw = pack(values);
    const uint32_t words[] = {raw.x, raw.y, raw.z, raw.w};
    uint16_t* target = address<uint16_t>(tensor, row, col);
    if (col + kPack <= tensor.cols) {
      *reinterpret_cast<Raw*>(target) = raw;
      return;
    }
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (col + i < tensor.cols) target[i] = static_cast<uint16_t>(words[i / 2] >> (i % 2 * 16));
    }
  }
};

/// Of aligned FP32 constants.
__device__ inline Pack load_floats(const float* source) {
  const float4 low = __ldg(reinterpret_cast<const float4*>(source));
  const float4 high = __ldg(reinterpret_cast<const float4*>(source) + 1);
  return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

/// With `filler` past the last column.
template <class Access>
__device__ Pack load_pack(const Tensor& tensor, int64_t row, int64_t col, float filler = 0) {
  Pack pack = Access::unpack(Access::load(tensor, row, col));
  pack.keep(tensor.cols - col, filler);
  return pack;
}

}  // namespace octavo::cuda
