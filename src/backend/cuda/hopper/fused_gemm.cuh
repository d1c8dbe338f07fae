#pragma once

// A GEMM of BF16, or of FP8 with fast accumulation, whose product goes to an epilogue and not to memory.
//
// Each block stays for many tiles of 128 × 256. Two warp groups multiply, and a third runs the epilogue on the tile
// before, which waits in shared memory as BF16. So the tensor cores never idle for the epilogue. Blocks work in pairs,
// one above the other, and each loads half of `b` for both. A multiplying warp also loads: with a fourth group, no
// thread would have the registers for 256 columns. A low-rank term is one more stage of BF16, added to the scaled sums.
//
// An epilogue is built from its `Arguments` by each of its threads, and has:
//   prepare(place)        while the tile is still being multiplied
//   look_ahead(place)     optional: names the tile after that one, or at the end the same again
//   run(place, product)   which may overwrite the product
//   finish()
// One that declares `ForServing` gets the product of the codes alone, and its kernel is a dependent launch.
// One that declares `OfWholeRows` runs on all the tiles of a row at the same time, so they may wait for each other.

#include "backend/cuda/hopper/tile_columns.h"
#include "backend/cuda/hopper/tile_map.h"
#include "backend/cuda/hopper/wgmma.cuh"
#include "backend/cuda/producers/tile.cuh"
#include "backend/cuda/vendor/cublas_lt.h"

namespace octavo::cuda {

/// The two halves of a tile, and room for the epilogue's own use.
struct StagedProduct {
  uint4 packs[2][kTile][kPacksAcross];
  uint4 spare[kTile * kTile / sizeof(uint4)];

  __device__ uint4& at(int half, int row, int pack) { return packs[half][row][pack ^ (row % 8)]; }
  /// Counting the packs of both halves.
  __device__ uint4& across(int row, int pack) { return at(pack / kPacksAcross, row, pack % kPacksAcross); }
};

/// A tensor as an epilogue addresses it: by bytes, with few instructions and no branch. An absent one has no rows.
struct ByteRows {
  uint8_t* data;
  int stride;
  int rows;

  static ByteRows of(const Tensor& tensor) {
    return {tensor.as<uint8_t>(), static_cast<int>(tensor.stride_bytes()), tensor ? static_cast<int>(tensor.rows) : 0};
  }

  __device__ uint8_t* at(int row, int byte) const {
    uint8_t* address;  // the compiler would multiply in 64 bits
    asm("mad.wide.s32 %0, %1, %2, %3;"
        : "=l"(address)
        : "r"(row), "r"(stride), "l"(data + static_cast<uint32_t>(byte)));
    return address;
  }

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

template <class Epilogue>
constexpr bool kTakesWholeRows = requires {
  typename Epilogue::OfWholeRows;
};

constexpr int kRankStep = 16;                 ///< that one product takes
constexpr int kRanksInStage = 4 * kRankStep;  ///< and the columns of `right` in a panel
constexpr int kPanelBytes = kRanksInStage * kSwizzleBytes;

template <int kElementBytes>
class Loader;

struct Problem {
  template <int kElementBytes>
  using LoaderOf = Loader<kElementBytes>;

  CUtensorMap a;
  CUtensorMap b;
  CUtensorMap left;  ///< of the low-rank term
  CUtensorMap right;
  const float* a_scale;
  const float* b_scale;
  float factor;
  ByteRows bias;
  int depth;  ///< in bytes, of whole stages
  int rank;
  int right_rows;  ///< in a stage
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

  __device__ int depth_of(TilePlace /*place*/) const { return depth; }
  __device__ static float factor_of(TilePlace /*place*/, float common) { return common; }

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
template <int kElementBytes>
class Loader {
 public:
  __device__ explicit Loader(const Problem& problem) { start_tile(problem); }

  __device__ void load_next(const Problem& problem, Shared& shared) {
    if (a_row_ < 0) return;
    shared.used[ring_.slot].wait(ring_.round - 1);
    if (is_elected()) {
      Barrier& loaded = shared.loaded[ring_.slot];
      uint8_t* a = shared.stages[ring_.slot].a;
      uint8_t* b = shared.stages[ring_.slot].b[blockIdx.x % 2];
      if (byte_ < problem.depth) {
        loaded.expect(3 * kTileBytes);
        load_tile_for_pair(b, problem.b, b_row_, byte_ / kElementBytes, loaded);
        load_tile(a, problem.a, a_row_, byte_ / kElementBytes, loaded);
      } else {
        const int rank = (byte_ - problem.depth) / 2;
        loaded.expect(kTileBytes + 4 * problem.right_rows * kSwizzleBytes);
        load_tile_for_pair(b, problem.right, rank, b_row_, loaded);
        load_tile_for_pair(b + kPanelBytes, problem.right, rank, b_row_ + kRanksInStage, loaded);
        load_tile(a, problem.left, a_row_, rank, loaded);
      }
    }
    ring_.advance();
    byte_ += kSwizzleBytes;
    if (byte_ < problem.depth + 2 * problem.rank) return;
    index_ = Problem::index_after(index_);
    start_tile(problem);
  }

 private:
  __device__ void start_tile(const Problem& problem) {
    byte_ = 0;
    a_row_ = -1;
    if (!problem.has(index_)) return;
    const TilePlace place = problem.place_of(index_);
    a_row_ = place.row;
    b_row_ = place.across * problem.columns.step + static_cast<int>(blockIdx.x % 2) * problem.columns.second_half;
  }

  int index_ = Problem::first_index();
  int byte_ = 0;
  int a_row_ = 0;  ///< negative after the last tile
  int b_row_ = 0;
  Ring<kStages> ring_;
};

/// The bias of a half tile's eight columns from `offset` on. Past the last column it is that of the last ones.
__device__ inline const uint32_t* bias_at(const Problem& problem, TilePlace place, int half, int offset) {
  const int col = place.across * problem.columns.step + half * problem.columns.second_half + offset;
  return reinterpret_cast<const uint32_t*>(problem.bias.data + min(2 * col, problem.bias.stride - 2 * kPack));
}

__device__ inline void scale_and_add_bias(float (&sums)[128], const Problem& problem, TilePlace place, float factor) {
  if (problem.bias.rows == 0) {
#pragma unroll
    for (float& sum : sums) sum *= factor;
    return;
  }
#pragma unroll
  for (int pack = 0; pack < 2 * kPacksAcross; ++pack) {
    const uint32_t pair = __ldg(bias_at(problem, place, pack / kPacksAcross, pack % kPacksAcross * kPack) + lane() % 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[4 * pack + i] = fmaf(sums[4 * pack + i], factor, half_of(pair, i % 2));
  }
}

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

/// With `kCodesAlone` it applies no scale, bias or low-rank term.
template <DType kFormatOfA, bool kCodesAlone, class Work>
__device__ void multiply_tiles(const Work& problem, Shared& shared, int top) {
  constexpr bool kFp8 = kFormatOfA != DType::bf16;
  const float common = kFp8 && !kCodesAlone ? problem.factor * *problem.a_scale * *problem.b_scale : problem.factor;
  const bool loads = warp_index() == kWarpsInGroup;
  typename Work::template LoaderOf<kFp8 ? 1 : 2> loader(problem);
#pragma unroll 1
  for (int stage = 0; loads && stage < kStages; ++stage) loader.load_next(problem, shared);
  const uint32_t used = shared.used[0].address_in(lane() % 2);
  Ring<kStages> ring;
  const auto take_stage = [&](bool refills, auto multiply) {
    shared.loaded[ring.slot].wait(ring.round);
    multiply(Operand::at(shared.stages[ring.slot].a + top * kSwizzleBytes), shared.stages[ring.slot].b);
    if (loads && refills) loader.load_next(problem, shared);  // into the stage before this one
    wait_for_products<0>();
    if (lane() < 2) Barrier::arrive_at(used + ring.slot * sizeof(Barrier));
    ring.advance();
  };
  const bool has_terms = !kCodesAlone && problem.rank + problem.bias.rows > 0;
  int tiles = 0;
  float sums[128] = {};
  problem.for_each_tile([&](const auto& place) {
    const float factor = problem.factor_of(place, common);
    const int depth = problem.depth_of(place);
    if (!kCodesAlone && problem.bias.rows > 0 && lane() < 4)
      asm volatile("prefetch.global.L1 [%0];" ::"l"(bias_at(problem, place, lane() / 2, lane() % 2 * kTile / 2)));
#pragma unroll 1
    for (int first = 0; first < depth; first += kSwizzleBytes) {
      take_stage(first > 0, [&](Operand a, const void* panels) {
        const Operand b = Operand::at(panels);
        begin_products();
#pragma unroll
        for (int byte = 0; byte < kSwizzleBytes; byte += 32) {
          if constexpr (kFp8) {
            multiply_fp8<kFormatOfA>(sums, a.plus(byte), b.plus(byte), first + byte > 0);
          } else {
            multiply_bf16<Depth::along>(sums, a.plus(byte), b.plus(byte), first + byte > 0);
          }
        }
        commit_products();
      });
    }
    pin(sums);
    if (has_terms) {
      scale_and_add_bias(sums, problem, place, factor);
      pin(sums);
#pragma unroll 1
      for (int first = 0; first < problem.rank; first += kRanksInStage) {
        take_stage(true, [&](Operand left, const void* panels) {
          const Operand right = Operand::at(panels, kPanelBytes);
#pragma unroll 1
          for (int step = 0; step < min(problem.rank - first, kRanksInStage); step += kRankStep) {
            begin_products();
            multiply_bf16<Depth::across>(sums, left.plus(2 * step), right.plus(step * kSwizzleBytes), true);
            commit_products();
            wait_for_products<0>();  // or ptxas serializes every product of the kernel
          }
        });
      }
      pin(sums);
    }
    shared.unstaged.wait(tiles++ - 1);
    stage_product(sums, has_terms ? 1 : factor, top, shared.product);
    shared.staged.arrive_as_warp();
    if (loads) loader.load_next(problem, shared);
  });
}

template <class Epilogue, class Work>
__device__ void run_epilogues(const Work& problem, Shared& shared, const typename Epilogue::Arguments& arguments) {
  Epilogue epilogue(arguments);
  int tiles = 0;
  int index = Problem::first_index();
  problem.for_each_tile([&](TilePlace place) {
    epilogue.prepare(place);
    if constexpr (requires { epilogue.look_ahead(place); }) {
      index = Problem::index_after(index);
      epilogue.look_ahead(problem.has(index) ? TilePlace(problem.place_of(index)) : place);
    }
    shared.staged.wait(tiles++);
    epilogue.run(place, shared.product);
    shared.unstaged.arrive_as_warp();
  });
  epilogue.finish();
}

/// `Work` is a Problem, or one that divides its tiles among experts.
template <class Epilogue, DType kFormatOfA, class Work = Problem>
__global__ void __launch_bounds__(kGroups* kGroup, 1)
    gemm_with(const __grid_constant__ Work problem, const __grid_constant__ typename Epilogue::Arguments arguments) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  auto& shared = *reinterpret_cast<Shared*>(swizzled_memory);
  if (threadIdx.x == 0) {
    for (Barrier& loaded : shared.loaded) loaded.start(1);
    for (Barrier& used : shared.used) used.start(2 * 2 * kWarpsInGroup);  // of both blocks
    shared.staged.start(2 * kWarpsInGroup);
    shared.unstaged.start(kWarpsInGroup);
  }
  if constexpr (requires { problem.find_tiles(); }) problem.find_tiles();
  sync_cluster();
  if (kServes<Epilogue>) follow_earlier_kernel();
  const int group = warp_group();
  if (group < 2) {
    multiply_tiles<kFormatOfA, kServes<Epilogue>>(problem, shared, group * kTile / 2);
  } else {
    run_epilogues<Epilogue>(problem, shared, arguments);
  }
  sync_cluster();  // the other block may still arrive at this one's barriers
}

}  // namespace fused

/// Of all but its operands. With fewer rows, cuBLASLt's narrow tiles are quicker.
inline bool suits_tiles(const Gemm& op, const Queue& queue) {
  return queue.gpu.hopper && !op.addend && op.out.dtype == DType::bf16 &&
         Fast::suits({op.out, op.bias, op.low_rank.left, op.low_rank.right}) && op.out.rows >= kTile &&
         std::max({op.out.rows, op.out.stride, op.depth()}) < INT32_MAX / 8;
}

inline bool suits_fused_gemm(const Gemm& op, const Queue& queue) {
  return suits_tiles(op, queue) && op.b.values.dtype == DType::e4m3 && op.b.blocks == Blocks::none &&
         op.fast_accumulation;
}

/// For an epilogue that writes whole packs.
inline bool suits_fused_bf16_gemm(const Gemm& op, const Queue& queue) {
  return suits_tiles(op, queue) && Fast::suits({op.a.values, op.b.values}) && !op.a_transposed && !op.b_transposed &&
         !op.bias && !op.low_rank && (op.out.cols % kPack == 0 || op.out.stride == padded(op.out.cols));
}

/// As many pairs of blocks as run at once and take whole rows of tiles.
inline int pairs_for_whole_rows(const Queue& queue, TileColumns columns) {
  return queue.gpu.multiprocessors / 2 / columns.tiles * columns.tiles;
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
  const int64_t depth = round_up(op.a.values.row_bytes(), kSwizzleBytes);
  fused::Problem problem{.a = tile_map(op.a.values, kTile),
                         .b = tile_map(op.b.values, kTile),
                         .a_scale = op.a.scales.as<float>(),
                         .b_scale = op.b.scales.as<float>(),
                         .factor = op.factor,
                         .bias = {op.bias.as<uint8_t>(), static_cast<int>(2 * padded(op.bias.cols)), op.bias ? 1 : 0},
                         .depth = static_cast<int>(depth),
                         .pairs_down = static_cast<int>(pairs_down),
                         .band = static_cast<int>(std::clamp<int64_t>(kBandBytes / (2 * kTile * depth), 1, pairs_down)),
                         .columns = columns};
  if (const auto& [left, right] = op.low_rank; left) {
    problem.rank = static_cast<int>(left.cols);
    problem.right_rows =
        static_cast<int>(std::min<int64_t>(round_up(left.cols, fused::kRankStep), fused::kRanksInStage));
    problem.left = tile_map(left, kTile);
    problem.right = tile_map(right, problem.right_rows);
  }
  constexpr bool kWholeRows = fused::kTakesWholeRows<Epilogue>;
  if (kWholeRows || op.out.cols * depth <= kBandBytes) problem.band = 1;  // then it is `b` that stays in L2
  const int most_pairs = kWholeRows ? pairs_for_whole_rows(queue, columns) : queue.gpu.multiprocessors / 2;
  const auto pairs = static_cast<unsigned>(std::min<int64_t>(most_pairs, pairs_down * columns.tiles));
  launch_as(queue,
            {.blocks = 2 * pairs,
             .threads = fused::kGroups * kGroup,
             .shared_bytes = sizeof(fused::Shared),
             .cluster = 2,
             .follows = fused::kServes<Epilogue>},
            fused::gemm_with<Epilogue, kFormatOfA>, problem, arguments);
}

/// Copies a tile to its place in `out`, which has `cols` columns, in whole packs.
__device__ inline void store_tile(StagedProduct& product, TilePlace place, const ByteRows& out, int cols) {
  const int col = place.across * 2 * kTile + lane() * kPack;
  if (col >= cols) return;
#pragma unroll 8
  for (int line = group_thread() / kWarp; line < kTile; line += kWarpsInGroup)
    out.store(place.row + line, 2 * col, product.across(line, lane()));
}

/// So many neighbouring lanes each have a term of as many sums. Lane `n` of them gets sum `n`.
template <int kLanes>
__device__ float own_total(const float (&terms)[kLanes]) {
  if constexpr (kLanes == 1) {
    return terms[0];
  } else {
    constexpr int kHalf = kLanes / 2;
    const bool is_upper = (lane() & kHalf) != 0;
    float kept[kHalf];
#pragma unroll
    for (int n = 0; n < kHalf; ++n) {
      const float lower = terms[n];
      const float upper = terms[kHalf + n];
      kept[n] = (is_upper ? upper : lower) + __shfl_xor_sync(kAllLanes, is_upper ? lower : upper, kHalf);
    }
    return own_total(kept);
  }
}

/// The defaults of an epilogue.
struct SimpleEpilogue {
  __device__ void prepare(TilePlace /*place*/) {}
  __device__ void finish() {}
};

}  // namespace octavo::cuda
