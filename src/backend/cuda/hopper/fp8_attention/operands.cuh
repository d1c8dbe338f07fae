#pragma once

// The 8-bit operands of attention. They lie in global memory exactly as the tensor cores read them from shared memory,
// so that one copy loads all that a step needs.
//
// Queries meet keys in INT8, which runs at FP8's rate and has a third of its error here. All else is E4M3. An 8-bit
// product reads both operands along its depth, so those that are summed over tokens have transposed copies.

#include <cuda_fp16.h>

#include "backend/cuda/hopper/attention/attention_block.cuh"

namespace octavo::cuda::attention {

/// Rows of 64 or 128 codes, swizzled.
template <int kRows, int kCols>
struct Codes {
  uint8_t bytes[kRows * kCols];

  /// Sixteen codes of a row.
  __device__ uint4& unit(int row, int index) {
    const int offset = row * kCols + index * static_cast<int>(sizeof(uint4));
    return *reinterpret_cast<uint4*>(bytes + (offset ^ (offset >> 3 & (kCols - 16))));
  }

  /// It may run on into the rows of the tiles that follow.
  __device__ Operand operand() const {
    const uint32_t low = static_cast<uint32_t>(Operand::at(bytes).bits);
    return {low | uint64_t{8 * kCols >> 4} << 32 | uint64_t{kSwizzleBytes / kCols} << 62};
  }
};

template <int kSize>
using Tokens = Codes<kQueries, kSize>;
template <int kRows>
using Transposed = Codes<kRows, kQueries>;

/// Below the values' rows, so that their product with the weights holds the weights' sum too.
constexpr int kRowsOfOnes = 8;

/// The product of a query's scale, a key's scale and their codes is their score, in base 2.
template <int kSize>
struct alignas(128) ForwardQueries {
  Tokens<kSize> q[2];
  float scales[2];
};

template <int kSize>
struct alignas(128) ForwardKeys {
  Tokens<kSize> k[2];
  Transposed<kSize + kRowsOfOnes> v[2];
  float scales[2];
};

/// Each token's gradient has a scale of its own, which its log sum carries.
template <int kSize>
struct alignas(128) BackwardQueries {
  Tokens<kSize> q;
  Tokens<kSize> grad;
  Transposed<kSize> q_transposed;
  Transposed<kSize> grad_transposed;
  float log_sums[kQueries];  ///< these two are as in QueryStatistics
  __half pulls[kQueries];
  float scale;
};

template <int kSize>
struct alignas(128) BackwardKeys {
  Tokens<kSize> k[2];
  Tokens<kSize> v[2];
  Transposed<kSize> k_transposed[2];
  float scales[2];
};

/// Operands in shared memory.
template <class Operands>
struct alignas(kSwizzleAlignment) Slot {
  Operands operands;

  __device__ void load(const Operands* from, Barrier& loaded) {
    loaded.expect(sizeof(Operands));
    load_bytes(&operands, from, sizeof(Operands), loaded);
  }
};

/// The root mean square of the largest channel in E4M3, and the largest code of a token's gradient. Codes may be 112
/// times as large.
constexpr float kUsualCode = 4;
/// A slope in E5M2 is its weight, times this, times a product of codes.
constexpr float kSlopeShrink = 0x1p-10F;
/// No scale of INT8 codes is smaller, so that a hidden product always has a weight of zero.
constexpr float kLeastScale = 0x1p-11F;

/// What a sample of rows says of one key head and its queries.
struct alignas(16) HeadScales {
  float key_means[128];
  float query_factors[128];  ///< these two give each channel the same size in the queries and the keys
  float key_factors[128];
  float q;  ///< from a value to its E4M3 code
  float k;
  float v;
  float largest_grad;  ///< of all rows, in the backward pass
};

/// The tiles of all documents, with a tile's heads together.
template <class Queries, class Keys>
struct Operands {
  HeadScales* scales;
  Queries* queries;
  Keys* keys;
};

template <int kSize>
using ForwardOperands = Operands<ForwardQueries<kSize>, ForwardKeys<kSize>>;
template <int kSize>
using BackwardOperands = Operands<BackwardQueries<kSize>, BackwardKeys<kSize>>;

/// They last as long as the scratch space. Both passes get the same INT8 codes, and so the same scores.
template <int kSize>
ForwardOperands<kSize> quantize(const CausalAttention& op, const DocumentTiles& tiles, const Queue& queue);

/// It also zeroes the queries' gradient.
template <int kSize>
BackwardOperands<kSize> quantize(const CausalAttentionBackward& op, const DocumentTiles& tiles, const Queue& queue);

}  // namespace octavo::cuda::attention
