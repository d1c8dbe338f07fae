#pragma once

// A chunk's rows in shared memory, and their products in squares of 16 × 16. A square of BF16 is a uint4 in each lane.
// As a left operand it has the shape of a Square. As a right one its rows are the terms of the sum.

#include "backend/cuda/delta_net/chunks.cuh"
#include "backend/cuda/fragments.cuh"
#include "backend/cuda/hopper/wgmma.cuh"

namespace octavo::cuda {

constexpr int kSide = kFragmentRows;
constexpr int kHeadSize = kLargestDeltaHead;
constexpr int kRowSquares = kChunkRows / kSide;
constexpr int kHeadSquares = kHeadSize / kSide;

/// Starts to copy 16 bytes to shared memory, or to zero them.
__device__ inline void start_copy(const void* to, const void* from, bool is_live) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(is_live ? 16 : 0)
               : "memory");
}

/// For all that the block has started. The whole block calls it.
__device__ inline void finish_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

/// Four matrices of 8 × 8, each transposed. A lane names a row of one.
__device__ inline uint4 load_turned(const void* half_row) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(shared_address(half_row))
               : "memory");
  return pairs;
}

__device__ inline uint4 load_straight(const void* half_row) {
  uint32_t pairs[4];
  load_square(half_row, pairs);
  return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

constexpr int kSwizzleCols = kSwizzleBytes / 2;

/// Padding spreads a column over the banks, or else a swizzle does, in panels as a warp group's product reads them.
template <int kCols, bool kSwizzled = false>
struct alignas(kSwizzled ? kSwizzleAlignment : 16) ChunkTile {
  uint16_t at[kChunkRows][kCols + (kSwizzled ? 0 : kPack)];

  __device__ const uint16_t* pack_at(int row, int col) const {
    if constexpr (!kSwizzled) return &at[row][col];
    return at[0] + (col / kSwizzleCols * kChunkRows + row) * kSwizzleCols + (col % kSwizzleCols ^ row % 8 * kPack);
  }

  /// By so many threads. Rows past the chunk's last are zero, and with `kLower` so are the squares above the diagonal.
  template <int kBlock, bool kLower = false>
  __device__ void start_load(const Tensor& from, const DocumentChunk& chunk, int64_t first_col) {
    constexpr int kPacks = kCols / kPack;
    const int top = threadIdx.x % kBlock / kPacks;
    const int col = threadIdx.x % kPacks * kPack;
    const int rows = chunk.rows();
    const auto stride = static_cast<uint32_t>(from.stride);
    const uint16_t* first = address<uint16_t>(from, chunk.first, first_col + col);
#pragma unroll
    for (int below = 0; below < kChunkRows; below += kBlock / kPacks) {
      const bool is_live = top + below < rows && (!kLower || col / kSide <= (top + below) / kSide);
      start_copy(pack_at(top + below, col), first + (is_live ? top + below : 0) * stride, is_live);
    }
  }

  // Each takes the square that lies so many down and across.
  __device__ uint4 left(int down, int across) const { return load_straight(down_first(down, across)); }
  __device__ uint4 left_transposed(int down, int across) const { return load_turned(across_first(down, across)); }
  __device__ uint4 right(int down, int across) const { return load_turned(down_first(down, across)); }
  __device__ uint4 right_transposed(int down, int across) const { return load_straight(across_first(down, across)); }

  // The lane's row, for each order of the square's quarters.
  __device__ const void* down_first(int down, int across) const {
    return pack_at(down * kSide + lane() % 16, across * kSide + lane() / 16 * 8);
  }
  __device__ const void* across_first(int down, int across) const {
    return pack_at(down * kSide + lane() % 8 + lane() / 16 * 8, across * kSide + lane() / 8 % 2 * 8);
  }
};

using HeadTile = ChunkTile<kHeadSize>;
using PairTile = ChunkTile<kChunkRows>;

__device__ inline void add_product(Square& sum, const uint4& left, const uint4& right) {
  multiply_add(sum.values[0], left, right.x, right.y);
  multiply_add(sum.values[1], left, right.z, right.w);
}

__device__ inline uint4 narrowed(const Square& square) {
  const auto& v = square.values;
  return {Fast::pair(v[0][0], v[0][1]), Fast::pair(v[0][2], v[0][3]), Fast::pair(v[1][0], v[1][1]),
          Fast::pair(v[1][2], v[1][3])};
}

__device__ inline Square widened(const uint4& left) {
  return {{{half_of(left.x, 0), half_of(left.x, 1), half_of(left.y, 0), half_of(left.y, 1)},
           {half_of(left.z, 0), half_of(left.z, 1), half_of(left.w, 0), half_of(left.w, 1)}}};
}

/// The same square as a right operand.
__device__ inline uint4 as_right(const uint4& left) {
  return {transpose_8x8(left.x), transpose_8x8(left.y), transpose_8x8(left.z), transpose_8x8(left.w)};
}

__device__ inline uint4 transposed(const uint4& left) {
  const uint4 quarters = as_right(left);
  return {quarters.x, quarters.z, quarters.y, quarters.w};
}

/// Calls `visit(value, row, col)` for the lane's values.
template <class Visit>
__device__ void for_each_value(Square& square, Visit visit) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int index = 0; index < 4; ++index) visit(square.at(half, index), fragment_row(half), Square::col(index));
  }
}

/// Writes the first so many rows of a left operand, to a matrix of BF16 with this stride.
__device__ inline void store_square(const uint4& left, uint16_t* corner, int64_t stride, int rows = kSide) {
  const uint32_t pairs[] = {left.x, left.y, left.z, left.w};
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    const int row = fragment_row(quarter % 2);
    if (row < rows) *reinterpret_cast<uint32_t*>(corner + row * stride + Square::col(quarter / 2 * 2)) = pairs[quarter];
  }
}

/// To a chunk's rows of a tensor, so many squares down.
__device__ inline void store_square(const uint4& left, const Tensor& out, const DocumentChunk& chunk, int down,
                                    int64_t col) {
  store_square(left, address<uint16_t>(out, chunk.first + down * kSide, col), out.stride, chunk.rows() - down * kSide);
}

}  // namespace octavo::cuda
