#pragma once

// An FP8 GEMM with fast accumulation, whose product goes to an epilogue and not to memory.
//
// Each block stays for many tiles of 128 × 256. Two warp groups multiply, and a third runs the epilogue on the tile
// before, which waits in shared memory as BF16. So the tensor cores never idle for the epilogue. Blocks work in pairs,
// one above the other, and each loads half of `b` for both. A multiplying warp also loads: with a fourth group, no
// thread would have the registers for 256 columns.
//
// An epilogue is built from its `Arguments` by each of its threads, and has:
//   prepare(place)        while the tile is still being multiplied
//   run(place, product)   which may overwrite the product
//   finish()
// One that declares `ForServing` gets the product of the codes alone, and its kernel is a dependent launch.

#include "backend/cuda/hopper/tile_columns.h"
#include "backend/cuda/hopper/tile_map.h"
#include "backend/cuda/hopper/wgmma.cuh"
#include "backend/cuda/tile.cuh"
#include "backend/cuda/vendor/cublas_lt.h"

namespace octavo::cuda {

/// The two halves of a tile, and room for the epilogue's own use.
struct StagedProduct {
  uint4 packs[2][kTile][kPacksAcross];
  uint4 spare[kTile * kTile / sizeof(uint4)];

  __device__ uint4& at(int half, int row, int pack) { return packs[half][row][pack ^ (row % 8)]; }
};

/// A tensor as an epilogue addresses it: by bytes, with few instructions and no branch. An absent one has no rows.
struct ByteRows {
  uint8_t* data;
  int stride;
  int rows;

  static ByteRows of(const Tensor& tensor) {
    return {tensor.as<uint8_t>(), static_cast<int>(tensor.stride_bytes()), tensor ? static_cast<int>(tensor.rows) : 0};
  }

  __device__ uint8_t* at(int row, int byte) const { return data + byte + int64_t{row} * stride; }

  // Nothing reads these soon, so they are not to push the operands out of L2.
  __device__ void store(int row, int byte, const uint2& value) const {
    asm volatile("{ .reg .pred in; setp.lt.s32 in, %0, %1; @in st.global.cs.v2.u32 [%2], {%3, %4}; }" ::"r"(row),
                 "r"(rows), "l"(at(row, byte)), "r"(value.x), "r"(value.y));
  }

  __device__ void store(int row, int byte, const uint4& value) const {
    asm volatile(
        "{ .reg .pred in; setp.lt.s32 in, %0, %1; @in st.global.cs.v4.u32 [%2], {%3, %4, %5, %6}; }" ::"r"(row),
        "r"(rows), "l"(at(row, byte)), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w));
  }
};

struct TilePlace {
  int row;
  int across;  ///< which tile of its row
};

namespace fused {

constexpr int kStages = 3;
constexpr int kTileBytes = kTile * kSwizzleBytes;
constexpr int kGroups = 3;

template <class Epilogue>
constexpr bool kServes = requires {
  typename Epilogue::ForServing;
};

struct Problem {
  CUtensorMap a;
  CUtensorMap b;
  const float* a_scale;
  const float* b_scale;
  int depth;
  int pairs_down;
  int band;  ///< pairs down whose rows of `a` stay in L2 while all of `b` passes
  TileColumns columns;

  __device__ static int first_index() { return blockIdx.x / 2; }
  __device__ static int index_after(int index) { return index + gridDim.x / 2; }
  __device__ bool has(int index) const { return index < pairs_down * columns.tiles; }

  __device__ TilePlace place_of(int index) const {
    const int top = index / (band * columns.tiles) * band;
    const int within = index - top * columns.tiles;
    const int height = min(band, pairs_down - top);
    return {(2 * (top + within % height) + static_cast<int>(blockIdx.x % 2)) * kTile, within / height};
  }

  template <class Visit>
  __device__ void for_each_tile(Visit visit) const {
    for (int index = first_index(); has(index); index = index_after(index)) visit(place_of(index));
  }
};

struct Shared {
  struct {
    uint8_t a[kTileBytes];
    uint8_t b[2][kTileBytes];
  } stages[kStages];
  StagedProduct product;
  Barrier loaded[kStages];
  Barrier used[kStages];
  Barrier staged;
  Barrier unstaged;
};

/// Goes through the stages of all the block's tiles. A whole warp calls it, between its own products.
class Loader {
 public:
  __device__ explicit Loader(const Problem& problem) { start_tile(problem); }

  __device__ void load_next(const Problem& problem, Shared& shared) {
    if (a_row_ < 0) return;
    shared.used[ring_.slot].wait(ring_.round - 1);
    if (is_elected()) {
      Barrier& loaded = shared.loaded[ring_.slot];
      loaded.expect(3 * kTileBytes);
      load_tile_for_pair(shared.stages[ring_.slot].b[blockIdx.x % 2], problem.b, b_row_, col_, loaded);
      load_tile(shared.stages[ring_.slot].a, problem.a, a_row_, col_, loaded);
    }
    ring_.advance();
    col_ += kSwizzleBytes;
    if (col_ < problem.depth) return;
    index_ = Problem::index_after(index_);
    start_tile(problem);
  }

 private:
  __device__ void start_tile(const Problem& problem) {
    col_ = 0;
    a_row_ = -1;
    if (!problem.has(index_)) return;
    const TilePlace place = problem.place_of(index_);
    a_row_ = place.row;
    b_row_ = place.across * problem.columns.step + static_cast<int>(blockIdx.x % 2) * problem.columns.second_half;
  }

  int index_ = Problem::first_index();
  int col_ = 0;
  int a_row_ = 0;  ///< negative after the last tile
  int b_row_ = 0;
  Ring<kStages> ring_;
};

__device__ inline void stage_product(const float (&sums)[128], float factor, int top, StagedProduct& product) {
  const int row = top + group_thread() / kWarp * 16 + lane() % 16;
#pragma unroll
  for (int square = 0; square < 16; ++square) {
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pairs[i] = Fast::pair(sums[8 * square + 2 * i] * factor, sums[8 * square + 2 * i + 1] * factor);
    store_square(&product.at(square / 8, row, square % 8 * 2 + lane() / 16), pairs);
  }
}

template <DType kFormatOfA>
__device__ void multiply_tiles(const Problem& problem, Shared& shared, int top, float factor) {
  const bool loads = warp_index() == kWarpsInGroup;
  Loader loader(problem);
#pragma unroll 1
  for (int stage = 0; loads && stage < kStages; ++stage) loader.load_next(problem, shared);
  const uint32_t used = shared.used[0].address_in(lane() % 2);
  Ring<kStages> ring;
  int tiles = 0;
  float sums[128] = {};
  problem.for_each_tile([&](TilePlace /*place*/) {
#pragma unroll 1
    for (int col = 0; col < problem.depth; col += kSwizzleBytes, ring.advance()) {
      const Operand a = Operand::at(shared.stages[ring.slot].a + top * kSwizzleBytes);
      const Operand b = Operand::at(shared.stages[ring.slot].b);
      shared.loaded[ring.slot].wait(ring.round);
      begin_products();
#pragma unroll
      for (int byte = 0; byte < kSwizzleBytes; byte += 32)
        multiply_fp8<kFormatOfA>(sums, a.plus(byte), b.plus(byte), col + byte > 0);
      commit_products();
      if (loads && col > 0) loader.load_next(problem, shared);  // into the stage before this one
      wait_for_products<0>();
      if (lane() < 2) Barrier::arrive_at(used + ring.slot * sizeof(Barrier));
    }
    pin(sums);
    shared.unstaged.wait(tiles++ - 1);
    stage_product(sums, factor, top, shared.product);
    shared.staged.arrive_as_warp();
    if (loads) loader.load_next(problem, shared);
  });
}

template <class Epilogue>
__device__ void run_epilogues(const Problem& problem, Shared& shared, const typename Epilogue::Arguments& arguments) {
  Epilogue epilogue(arguments);
  int tiles = 0;
  problem.for_each_tile([&](TilePlace place) {
    epilogue.prepare(place);
    shared.staged.wait(tiles++);
    epilogue.run(place, shared.product);
    shared.unstaged.arrive_as_warp();
  });
  epilogue.finish();
}

template <class Epilogue, DType kFormatOfA>
__global__ void __launch_bounds__(kGroups* kGroup, 1)
    gemm_with(const __grid_constant__ Problem problem, const __grid_constant__ typename Epilogue::Arguments arguments) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  auto& shared = *reinterpret_cast<Shared*>(swizzled_memory);
  if (threadIdx.x == 0) {
    for (Barrier& loaded : shared.loaded) loaded.start(1);
    for (Barrier& used : shared.used) used.start(2 * 2 * kWarpsInGroup);  // of both blocks
    shared.staged.start(2 * kWarpsInGroup);
    shared.unstaged.start(kWarpsInGroup);
  }
  sync_cluster();
  if (kServes<Epilogue>) follow_earlier_kernel();
  const int group = warp_group();
  if (group < 2) {
    multiply_tiles<kFormatOfA>(problem, shared, group * kTile / 2,
                               kServes<Epilogue> ? 1 : *problem.a_scale * *problem.b_scale);
  } else {
    run_epilogues<Epilogue>(problem, shared, arguments);
  }
  sync_cluster();  // the other block may still arrive at this one's barriers
}

}  // namespace fused

/// With fewer rows, cuBLASLt's narrow tiles are quicker.
inline bool suits_fused_gemm(const Gemm& op, const Queue& queue) {
  return queue.gpu.hopper && op.b.values.dtype == DType::e4m3 && op.b.blocks == Blocks::none && op.fast_accumulation &&
         op.factor == 1 && !op.addend && !op.bias && op.out.dtype == DType::bf16 && Fast::suits({op.out}) &&
         op.out.rows >= kTile && std::max({op.out.rows, op.out.stride, op.depth()}) < INT32_MAX / 8;
}

template <class Epilogue, DType kFormatOfA = DType::e4m3>
void launch_fused_gemm(const Queue& queue, const Gemm& op, TileColumns columns,
                       const typename Epilogue::Arguments& arguments) {
  if (queue.scratch.dry()) {
    // A plan for many rows must also serve a few, which take the plain path.
    queue.scratch.matrix(op.out.dtype, kTile, op.out.cols);
    return queue.cublas.run(op, queue.stream, queue.scratch);
  }
  constexpr int64_t kBandBytes = 16 << 20;
  const int64_t pairs_down = ceil_div(op.out.rows, 2 * kTile);
  const fused::Problem problem{
      tile_map(op.a.values, kTile),
      tile_map(op.b.values, kTile),
      op.a.scales.as<float>(),
      op.b.scales.as<float>(),
      static_cast<int>(op.depth()),
      static_cast<int>(pairs_down),
      static_cast<int>(std::clamp<int64_t>(kBandBytes / (2 * kTile * op.depth()), 1, pairs_down)),
      columns};
  const auto pairs =
      static_cast<unsigned>(std::min<int64_t>(queue.gpu.multiprocessors / 2, pairs_down * columns.tiles));
  launch_as(queue,
            {.blocks = 2 * pairs,
             .threads = fused::kGroups * kGroup,
             .shared_bytes = sizeof(fused::Shared),
             .cluster = 2,
             .follows = fused::kServes<Epilogue>},
            fused::gemm_with<Epilogue, kFormatOfA>, problem, arguments);
}

/// The defaults of an epilogue.
struct SimpleEpilogue {
  __device__ void prepare(TilePlace /*place*/) {}
  __device__ void finish() {}
};

}  // namespace octavo::cuda
