#pragma once

// A block's scale is known only once all of it is computed, so the tile waits in shared memory. It waits as BF16
// rounded to odd: the last bit is set if any dropped bit was. With a scale that is a power of two, that gives the same
// scale and the same FP8 code as the FP32 value would.

#include "backend/cuda/producers/tile.cuh"
#include "ops/block_scales.h"

namespace octavo::cuda {

constexpr int kRun = 16;  ///< values along a strip that a thread casts: 16 bytes of FP8
constexpr int kRunsInStrip = kTile / kRun;

/// The XOR gives each run of rows banks of its own, for reading down a column.
class HeldTile {
 public:
  __device__ uint4& at(int row, int pack) { return packs_[row][pack ^ (row / kRun)]; }

 private:
  uint4 packs_[kTile][kPacksAcross];
};

__device__ inline uint32_t odd_pair(float low, float high) {
  const uint32_t a = __float_as_uint(low);
  const uint32_t b = __float_as_uint(high);
  return __byte_perm(a, b, 0x7632) | __vminu2(__byte_perm(a, b, 0x5410), 0x00010001U);
}

/// For both halves of a word. As integers, NaN is above everything.
__device__ inline uint32_t pair_amax(uint32_t amax, uint32_t pair) { return __vmaxu2(amax, pair & 0x7fff7fffU); }

__device__ inline uint32_t pack_amax(uint32_t amax, const uint4& pack) {
  return pair_amax(pair_amax(pair_amax(pair_amax(amax, pack.x), pack.y), pack.z), pack.w);
}

/// Over the neighbouring lanes that hold one strip.
__device__ inline uint32_t strip_amax(uint32_t amax) {
#pragma unroll
  for (int distance = kRunsInStrip / 2; distance > 0; distance /= 2) {
    amax = __vmaxu2(amax, __shfl_xor_sync(kAllLanes, amax, distance));
  }
  return amax;
}

__device__ inline float larger_half(uint32_t pair) { return __uint_as_float(max(pair << 16, pair & 0xffff0000U)); }

/// Casts one output of a producer to blocks, and writes their scales.
template <class Access>
class BlockSink {
 public:
  using Shared = HeldTile;

  __device__ void begin(const Target& /*target*/) {}

  __device__ void take(const Target& /*target*/, Shared& tile, int quad, int r, int pack, const Pack& values) const {
    tile.at(quad * kQuad + r, pack) = {odd_pair(values[0], values[1]), odd_pair(values[2], values[3]),
                                       odd_pair(values[4], values[5]), odd_pair(values[6], values[7])};
  }

  __device__ void end_quad(const Target& /*target*/, Shared& /*tile*/, int /*quad*/, int /*pack*/) const {}

  __device__ void finish(const Target& target, Shared& tile) const {
    if (target.blocks == Blocks::none) return;
    const float square = target.blocks == Blocks::strips ? 0.0F : square_amax(tile);
    if (target.fp8.data != nullptr) write_rows(target, tile, square);
    if (target.fp8_transposed.data != nullptr) write_columns(target, tile, square);
  }

 private:
  /// One layout, and the tile's place in it.
  struct Destination {
    const Tensor& fp8;
    const Tensor& scales;
    Blocks blocks;
    int64_t down;
    int64_t across;

    /// `line` is the row within the tile.
    __device__ void write(int line, const Pack& first, const Pack& second, float amax) const {
      const BlockScale scale = block_scale(amax);
      const int64_t row = down * kTile + line;
      const int64_t col = across * kTile + threadIdx.x % kRunsInStrip * kRun;
      if (row >= fp8.rows || col >= fp8.cols) return;
      const uint2 low = encode<__NV_E4M3>(first, scale.multiplier);
      const uint2 high = encode<__NV_E4M3>(second, scale.multiplier);
      *reinterpret_cast<uint4*>(address<uint8_t>(fp8, row, col)) = {low.x, low.y, high.x, high.y};
      if (threadIdx.x % kRunsInStrip != 0) return;
      if (blocks == Blocks::squares) {
        if (line == 0) *address<float>(scales, down, across) = scale.inverse;
      } else if (row < scales.cols) {
        *address<float>(scales, across, row) = scale.inverse;
      }
    }
  };

  __device__ static float square_amax(Shared& tile) {
    uint32_t amax = 0;
    for (int row = threadIdx.x / kPacksAcross; row < kTile; row += kQuadsInPass) {
      amax = pack_amax(amax, tile.at(row, threadIdx.x % kPacksAcross));
    }
    return block_reduce(larger_half(amax),
                        [](float a, float b) { return __uint_as_float(max(__float_as_uint(a), __float_as_uint(b))); });
  }

  __device__ static void write_rows(const Target& target, Shared& tile, float square) {
    const Destination to{target.fp8, target.block_scales, target.blocks, block_y(), blockIdx.x};
    const int run = threadIdx.x % kRunsInStrip;
    const int swapped = run / (kRunsInStrip / 2);  // half of the lanes start with their second pack, in other banks
#pragma unroll 2
    for (int row = threadIdx.x / kRunsInStrip; row < kTile; row += kThreads / kRunsInStrip) {
      const uint4 a = tile.at(row, 2 * run + swapped);
      const uint4 b = tile.at(row, 2 * run + 1 - swapped);
      const float amax = larger_half(strip_amax(pack_amax(pack_amax(0, a), b)));
      to.write(row, Fast::unpack(swapped ? b : a), Fast::unpack(swapped ? a : b),
               target.blocks == Blocks::strips ? amax : square);
    }
  }

  /// A thread takes a run of rows in four columns.
  __device__ static void write_columns(const Target& target, Shared& tile, float square) {
    const Destination to{target.fp8_transposed, target.transposed_block_scales, target.blocks, blockIdx.x, block_y()};
    const int group = threadIdx.x / kRunsInStrip;
    uint32_t pairs[2][kRun];
    uint32_t amaxes[2] = {};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const uint2 four =
          reinterpret_cast<uint2*>(&tile.at(threadIdx.x % kRunsInStrip * kRun + i, group / 2))[group % 2];
      amaxes[0] = pair_amax(amaxes[0], pairs[0][i] = four.x);
      amaxes[1] = pair_amax(amaxes[1], pairs[1][i] = four.y);
    }
    amaxes[0] = strip_amax(amaxes[0]);
    amaxes[1] = strip_amax(amaxes[1]);
#pragma unroll
    for (int col = 0; col < 4; ++col) {
      Pack packs[2];
#pragma unroll
      for (int i = 0; i < kRun; ++i) packs[i / kPack][i % kPack] = half_of(pairs[col / 2][i], col % 2);
      to.write(4 * group + col, packs[0], packs[1],
               target.blocks == Blocks::strips ? half_of(amaxes[col / 2], col % 2) : square);
    }
  }
};

}  // namespace octavo::cuda
