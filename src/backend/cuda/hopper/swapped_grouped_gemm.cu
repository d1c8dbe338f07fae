// The grouped GEMM for few slots in each expert, for BF16, and for FP8 with any scales and full sums.
//
// The operands are swapped, so that a tile may have as few as 16 rows. A block stays for many tiles. One warp loads,
// and each of two warp groups has 64 of a tile's 128 columns.

#include "backend/cuda/access.cuh"
#include "backend/cuda/hopper/expert_tiles.cuh"
#include "backend/cuda/hopper/grouped_gemm.h"
#include "backend/cuda/hopper/tile_map.h"
#include "backend/cuda/hopper/wgmma.cuh"
#include "ops/block_scales.h"

namespace octavo::cuda {
namespace {

constexpr int kHalf = 64;  ///< a warp group's columns, and a stage's depth in BF16
constexpr int kHalfBytes = kHalf * kSwizzleBytes;
constexpr int kMultipliers = 2 * kGroup;
constexpr int kMostRows = 128;

using Tiles = ExpertTiles<1024>;

struct Problem {
  CUtensorMap a;
  CUtensorMap b;
  Gemm whole;
  Grouping grouping;
  int tiles_across;
};

enum class Form : uint8_t { e4m3, e5m2, strips, bf16, bf16_b_transposed, bf16_both_transposed };

template <int kRows>
struct Shared {
  struct Stage {
    uint8_t b[2][kHalfBytes];
    uint8_t a[kRows * kSwizzleBytes];
  };
  static constexpr int kStages = std::min<int>(12, (216 << 10) / sizeof(Stage));

  Stage stages[kStages];
  Barrier loaded[kStages];
  Barrier used[kStages];
  Tiles tiles;
};

template <Form kForm, int kRows>
class Block {
 public:
  __device__ Block(const Problem& problem, Shared<kRows>& shared)
      : problem_(problem), whole_(problem.whole), shared_(shared) {}

  /// By one warp.
  __device__ void load() {
    for_each_tile([&](const ExpertTile& tile, int left) {
#pragma unroll 1
      for (int done = 0; done < tile.depth; done += kDepth, ring_.advance()) {
        shared_.used[ring_.slot].wait(ring_.round - 1);
        if (is_elected()) load_stage(tile, left, done);
        __syncwarp();
      }
    });
  }

  __device__ void multiply() {
    for_each_tile([&](const ExpertTile& tile, int left) {
      const int col = left + threadIdx.x / kWarp * 16 + lane() / 4;  // and the one 8 further
      const Factors factors = factors_of(tile, col);
      Sums sums = {};
#pragma unroll 1
      for (int done = 0; done < tile.depth; done += kDepth, ring_.advance()) {
        if constexpr (kFp8) {
          add_scaled_stage(sums, tile, col, done);
        } else {
          add_stage(sums);
        }
      }
      store(sums, factors, tile, col);
    });
  }

 private:
  using Sums = float[kRows / 2];
  /// The scales that apply to whole sums. They are loaded before the products, which hide the wait.
  struct Factors {
    float of_a[kRows / 8];
    float of_b[2];
  };
  static constexpr bool kFp8 = kForm < Form::bf16;
  static constexpr int kDepth = kFp8 ? kSwizzleBytes : kHalf;  ///< of a stage

  template <class Visit>
  __device__ void for_each_tile(Visit visit) const {
    const int count = shared_.tiles.count(problem_.grouping) * problem_.tiles_across;
#pragma unroll 1
    for (int index = blockIdx.x; index < count; index += gridDim.x) {
      visit(shared_.tiles.at(problem_.grouping, index / problem_.tiles_across),
            index % problem_.tiles_across * 2 * kHalf);
    }
  }

  __device__ void load_stage(const ExpertTile& tile, int left, int done) const {
    auto& stage = shared_.stages[ring_.slot];
    Barrier& loaded = shared_.loaded[ring_.slot];
    loaded.expect(sizeof(stage));
    for (int half = 0; half < 2; ++half) {
      const int b_row = tile.b_row + left + half * kHalf;
      if constexpr (kForm > Form::bf16) {
        load_tile(stage.b[half], problem_.b, tile.b_col + done, b_row, loaded);
      } else if constexpr (kRows < kMostRows) {
        load_tile_once(stage.b[half], problem_.b, b_row, tile.b_col + done, loaded);
      } else {
        load_tile(stage.b[half], problem_.b, b_row, tile.b_col + done, loaded);
      }
      if constexpr (kForm == Form::bf16_both_transposed)
        load_tile(stage.a + half * kHalfBytes, problem_.a, tile.a_col + done, tile.a_row + half * kHalf, loaded);
    }
    if (kForm != Form::bf16_both_transposed) load_tile(stage.a, problem_.a, tile.a_row, tile.a_col + done, loaded);
  }

  __device__ void add_stage(Sums& sums) const {
    const auto& stage = shared_.stages[ring_.slot];
    const Operand b = Operand::at(stage.b[warp_group()]);
    const Operand a = kForm == Form::bf16_both_transposed ? Operand::at(stage.a, kHalfBytes) : Operand::at(stage.a);
    shared_.loaded[ring_.slot].wait(ring_.round);
    pin(sums);
    begin_products();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const int along = 32 * step;
      const int across = 16 * kSwizzleBytes * step;
      if constexpr (kForm == Form::e5m2) {
        add_mixed_product(sums, b.plus(along), a.plus(along));
      } else if constexpr (kForm == Form::bf16_b_transposed) {
        add_product_across<Depth::along>(sums, b.plus(across), a.plus(along));
      } else if constexpr (kForm == Form::bf16_both_transposed) {
        add_product_across<Depth::across>(sums, b.plus(across), a.plus(across));
      } else {
        add_product<kFp8 ? DType::e4m3 : DType::bf16>(sums, b.plus(along), a.plus(along));
      }
    }
    commit_products();
    wait_for_products<0>();
    pin(sums);
    shared_.used[ring_.slot].arrive_as_warp();
  }

  /// Of a lane's two rows in each eight.
  __device__ static int row_at(int index) { return index / 2 * 8 + lane() % 4 * 2 + index % 2; }

  __device__ float scale_of_b(const ExpertTile& tile, int col, int done) const {
    const int row = min(tile.b_row + col, static_cast<int>(whole_.b.values.rows) - 1);
    return scale_of_value(whole_.b, row, tile.b_col + done, tile.expert);
  }

  /// The tensor cores keep few bits of an FP8 sum, so each stage starts its own.
  __device__ void add_scaled_stage(Sums& sums, const ExpertTile& tile, int col, int done) const {
    Sums stage = {};
    if constexpr (kForm == Form::strips) {
      const float of_b[] = {scale_of_b(tile, col, done), scale_of_b(tile, col + 8, done)};
      const float* scales = address<float>(whole_.a.scales, (tile.a_col + done) / kDepth, tile.a_row);
      add_stage(stage);
#pragma unroll
      for (int index = 0; index < kRows / 4; ++index) {
        const float of_a = scales[min(row_at(index), tile.rows - 1)];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int i = index / 2 * 4 + 2 * half + index % 2;
          sums[i] = fmaf(stage[i], of_a * of_b[half], sums[i]);
        }
      }
    } else {
      add_stage(stage);
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) sums[i] += stage[i];
    }
  }

  /// The row of each eight that this lane stores.
  __device__ static int stored_row(int eight) { return row_at(2 * eight) + lane() / 4 % 2; }

  __device__ Factors factors_of(const ExpertTile& tile, int col) const {
    constexpr bool kScales = kFp8 && kForm != Form::strips;
    Factors factors{.of_b = {kScales ? scale_of_b(tile, col, 0) : 1, kScales ? scale_of_b(tile, col + 8, 0) : 1}};
    const bool by_rows = whole_.a.blocks == Blocks::rows;
    const float* scales = static_cast<const float*>(whole_.a.scales.data) + (by_rows ? tile.a_row : 0);
#pragma unroll
    for (int eight = 0; eight < kRows / 8; ++eight)
      factors.of_a[eight] = kScales ? scales[by_rows ? min(stored_row(eight), tile.rows - 1) : 0] : 1;
    return factors;
  }

  /// Neighbouring columns lie four lanes apart. Those two lanes swap a value, and each stores a pair of one row.
  __device__ void store(const Sums& sums, const Factors& factors, const ExpertTile& tile, int col) const {
    const int odd = lane() / 4 % 2;
    const auto& of_b = factors.of_b;
#pragma unroll
    for (int eight = 0; eight < kRows / 8; ++eight) {
      if (8 * eight >= tile.rows) break;
      const int row = stored_row(eight);
      const float of_a = factors.of_a[eight];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float upper = sums[4 * eight + 2 * half] * of_b[half];
        const float lower = sums[4 * eight + 2 * half + 1] * of_b[half];
        const float other = __shfl_xor_sync(kAllLanes, odd != 0 ? upper : lower, 4);
        const float2 pair = odd != 0 ? float2{other, lower} : float2{upper, other};
        const int first = col - odd + 8 * half;
        if (row < tile.rows && first < whole_.out.cols)
          store_pair(pair, whole_.factor * of_a, tile.out_row + row, first);
      }
    }
  }

  __device__ void store_pair(float2 pair, float factor, int row, int col) const {
    const Tensor& addend = whole_.addend;
    if (whole_.out.dtype == DType::f32) {
      const float2 old =
          addend.data != nullptr ? *reinterpret_cast<float2*>(address<float>(addend, row, col)) : float2{};
      *reinterpret_cast<float2*>(address<float>(whole_.out, row, col)) = {fmaf(pair.x, factor, old.x),
                                                                          fmaf(pair.y, factor, old.y)};
    } else {
      const uint32_t old =
          addend.data != nullptr ? *reinterpret_cast<uint32_t*>(address<uint16_t>(addend, row, col)) : 0;
      *reinterpret_cast<uint32_t*>(address<uint16_t>(whole_.out, row, col)) =
          Fast::pair(fmaf(pair.x, factor, half_of(old, 0)), fmaf(pair.y, factor, half_of(old, 1)));
    }
  }

  const Problem& problem_;
  const Gemm& whole_;
  Shared<kRows>& shared_;
  Ring<Shared<kRows>::kStages> ring_;
};

template <Form kForm, int kRows>
__global__ void __launch_bounds__(kMultipliers + kWarp, 1) multiply_swapped(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  auto& shared = *reinterpret_cast<Shared<kRows>*>(swizzled_memory);
  if (threadIdx.x == kMultipliers) {
    prefetch_map(problem.a);
    prefetch_map(problem.b);
    for (Barrier& loaded : shared.loaded) loaded.start(1);
    for (Barrier& used : shared.used) used.start(kMultipliers / kWarp);
  }
  follow_earlier_kernel();
  shared.tiles.fill(problem.grouping);
  Block<kForm, kRows> block(problem, shared);
  warp_group() == 2 ? block.load() : block.multiply();
}

template <Form kForm, int kRows = kMostRows>
void launch_for(const GroupedGemm& op, const Queue& queue) {
  if (queue.scratch.dry()) return;
  const Gemm& whole = op.whole;
  const auto across = static_cast<int>(ceil_div(whole.out.cols, 2 * kHalf));
  const int64_t blocks = std::min<int64_t>(queue.gpu.multiprocessors, Grouping::most_tiles(op, kRows) * across);
  launch_as(queue,
            {.blocks = static_cast<unsigned>(blocks),
             .threads = kMultipliers + kWarp,
             .shared_bytes = sizeof(Shared<kRows>),
             .follows = true},
            multiply_swapped<kForm, kRows>,
            Problem{tile_map(whole.a.values, whole.a_transposed ? kHalf : kRows), tile_map(whole.b.values, kHalf),
                    whole, Grouping::of(op, kRows), across});
}

/// Enough that most experts take one tile, and so read their weights once.
template <Form kForm>
void launch_for_slots(const GroupedGemm& op, const Queue& queue) {
  const int64_t usual = op.pass == GroupedPass::weight_grad ? kMostRows : op.whole.out.rows / op.routing.rule.experts;
  const auto launch = usual <= 8    ? launch_for<kForm, 16>
                      : usual <= 20 ? launch_for<kForm, 32>
                      : usual <= 44 ? launch_for<kForm, 64>
                                    : launch_for<kForm>;
  launch(op, queue);
}

bool is_aligned(const Tensor& tensor, int64_t bytes) {
  return (reinterpret_cast<uintptr_t>(tensor.data) | tensor.stride_bytes()) % bytes == 0;
}

/// The copy engine starts at a multiple of 16 bytes, and a stage must hold no other expert's slots and one strip.
bool suits(const GroupedGemm& op, const Queue& queue) {
  const Gemm& whole = op.whole;
  const DType of_b = whole.b.values.dtype;
  const bool strips = whole.a.blocks == Blocks::strips;
  const bool has_blocks = whole.b.blocks == Blocks::strips || whole.b.blocks == Blocks::squares;
  const int64_t b_unit = strips ? kBlockSize : whole.b_transposed ? 1 : kPadding;
  return queue.gpu.hopper && (of_b == DType::e4m3 || (of_b == DType::bf16 && whole.a.values.dtype == of_b)) &&
         strips == has_blocks && !(strips && whole.a.values.dtype == DType::e5m2) &&
         (whole.b_transposed ? op.pass != GroupedPass::forward : !whole.a_transposed) &&
         is_aligned(whole.a.values, 16) && is_aligned(whole.b.values, 16) && op.part(1, 0, 0).b_col % b_unit == 0 &&
         (op.pass != GroupedPass::weight_grad || op.routing.unit % kBlockSize == 0) && whole.out.cols % 2 == 0 &&
         is_aligned(whole.out, 8) && is_aligned(whole.addend, 8) &&
         (!whole.addend || whole.addend.dtype == whole.out.dtype) && Tiles::hold(op, kMostRows) &&
         std::max(whole.b.values.rows, whole.b.values.cols) < INT32_MAX / 2;
}

}  // namespace

bool try_swapped_grouped_gemm(const GroupedGemm& op, const Queue& queue) {
  if (!suits(op, queue)) return false;
  const Gemm& whole = op.whole;
  const DType of_a = whole.a.values.dtype;
  const auto launch = whole.a_transposed                 ? launch_for<Form::bf16_both_transposed>
                      : whole.b_transposed               ? launch_for<Form::bf16_b_transposed>
                      : of_a == DType::bf16              ? launch_for_slots<Form::bf16>
                      : of_a == DType::e5m2              ? launch_for<Form::e5m2>
                      : whole.a.blocks == Blocks::strips ? launch_for_slots<Form::strips>
                                                         : launch_for_slots<Form::e4m3>;
  launch(op, queue);
  return true;
}

}  // namespace octavo::cuda
