#pragma once

// Sixteen rows of a head in a warp's registers, and products of them on the tensor cores. A sum does not care about
// the order of its terms, so each lane keeps the eight neighbouring columns that one load gives, and nothing passes
// through shared memory.

#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"

namespace octavo::cuda {

constexpr int kFragmentRows = 16;
constexpr int kChunk = 4 * kPack;  ///< columns that the four lanes of a row load at once

/// A lane has two of the sixteen rows.
__device__ inline int fragment_row(int half) { return lane() / 4 + 8 * half; }

/// 16 × 16 in FP32. A lane has four columns of each of its rows.
struct Square {
  float values[2][4] = {};

  __device__ static int col(int index) { return index / 2 * 8 + lane() % 4 * 2 + index % 2; }
  __device__ float& at(int half, int index) { return values[index / 2][2 * half + index % 2]; }
};

/// Over the lanes that share a row.
__device__ inline float row_sum(float value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

__device__ inline float row_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, 1));
  return fmaxf(value, __shfl_xor_sync(kAllLanes, value, 2));
}

// clang-format off
#define OCTAVO_MULTIPLY_ADD(types) \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high))
// clang-format on

/// Of BF16, or else of FP16.
template <bool kFp16 = false>
__device__ void multiply_add(float (&sums)[4], const uint4& a, uint32_t b_low, uint32_t b_high) {
  if constexpr (kFp16) {
    OCTAVO_MULTIPLY_ADD("f16.f16");
  } else {
    OCTAVO_MULTIPLY_ADD("bf16.bf16");
  }
}

__device__ inline uint32_t transpose_8x8(uint32_t pair) {
  uint32_t moved;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(moved) : "r"(pair));
  return moved;
}

/// Where one head lies in its tensors.
struct HeadView {
  int64_t first_col;
  int size;
  int live_rows;
};

template <int kChunks>
struct Fragment {
  uint4 packs[2][kChunks];

  /// Zero past the live rows and past the head.
  __device__ Fragment(const Tensor& tensor, const HeadView& head, int top) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const int row = top + fragment_row(half);
        const int col = chunk * kChunk + lane() % 4 * kPack;
        const auto* source = reinterpret_cast<const uint4*>(address<uint16_t>(tensor, row, head.first_col + col));
        packs[half][chunk] = row < head.live_rows && col < head.size ? __ldg(source) : uint4{};
      }
    }
  }

  /// product + this · otherᵀ
  __device__ Square times_transposed(const Fragment& other, Square product = {}) const {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const uint4& upper = packs[0][chunk];
      const uint4& lower = packs[1][chunk];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4& b = other.packs[half][chunk];
        multiply_add(product.values[half], {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
        multiply_add(product.values[half], {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
      }
    }
    return product;
  }

  /// Of one of the lane's rows with the same row of `other`.
  __device__ float dot(const Fragment& other, int half) const {
    float total = 0;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Pack a = Fast::unpack(packs[half][chunk]);
      const Pack b = Fast::unpack(other.packs[half][chunk]);
      for (int i = 0; i < kPack; ++i) total += a[i] * b[i];
    }
    return row_sum(total);
  }
};

/// FP32, in the shape of a Fragment.
template <int kChunks>
struct FragmentSum {
  float values[kChunks][kPack / 2][4] = {};

  /// += weights · rows, with the weights rounded to BF16.
  __device__ void add_product(const Square& weights, const Fragment<kChunks>& rows) {
    const auto& w = weights.values;
    const uint4 a{Fast::pair(w[0][0], w[0][1]), Fast::pair(w[0][2], w[0][3]), Fast::pair(w[1][0], w[1][1]),
                  Fast::pair(w[1][2], w[1][3])};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const uint4& upper = rows.packs[0][chunk];
      const uint4& lower = rows.packs[1][chunk];
      multiply_add(values[chunk][0], a, transpose_8x8(upper.x), transpose_8x8(lower.x));
      multiply_add(values[chunk][1], a, transpose_8x8(upper.y), transpose_8x8(lower.y));
      multiply_add(values[chunk][2], a, transpose_8x8(upper.z), transpose_8x8(lower.z));
      multiply_add(values[chunk][3], a, transpose_8x8(upper.w), transpose_8x8(lower.w));
    }
  }

  __device__ float& at(int half, int chunk, int i) { return values[chunk][i / 2][2 * half + i % 2]; }

  __device__ void scale(int half, float factor) {
#pragma unroll
    for (int i = 0; i < kChunks * kPack; ++i) at(half, i / kPack, i % kPack) *= factor;
  }

  __device__ void store(const Tensor& tensor, const HeadView& head, int top) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const int row = top + fragment_row(half);
        const int col = chunk * kChunk + lane() % 4 * kPack;
        const auto pair = [&](int i) { return Fast::pair(at(half, chunk, i), at(half, chunk, i + 1)); };
        if (row >= tensor.rows || col >= head.size) continue;
        *reinterpret_cast<uint4*>(address<uint16_t>(tensor, row, head.first_col + col)) = {pair(0), pair(2), pair(4),
                                                                                           pair(6)};
      }
    }
  }
};

}  // namespace octavo::cuda
