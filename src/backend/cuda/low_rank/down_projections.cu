// A block takes a few rows of the wide matrix, and its warps split the columns between them. A sum does not care about
// the order of its terms, so a lane multiplies the sixteen neighbouring columns that it loads.

#include "backend/cuda/low_rank/wide_packs.cuh"

namespace octavo::cuda {
namespace {

struct Projections {
  DownProjections::Product at[kMostProducts];
  float factor;
};

constexpr int kLaneCols = 2 * kPack;
constexpr int kWarpCols = 4 * kLaneCols;
constexpr int kBlockCols = kWarps * kWarpCols;

/// The grid is [the groups of chunks × the groups of rows, the products].
template <DType kType, int kChunks, int kSquares>
__global__ void __launch_bounds__(kThreads, kChunks* kSquares > 4 ? 1 : 2)
    project_down(const __grid_constant__ Projections op) {
  constexpr int kRows = kSquares * kFragmentRows;
  constexpr int kRanks = kChunks * kRankChunk;
  constexpr int kBytes = WidePack<kType>::kBytes;
  const auto& [scaled, weights, out] = op.at[blockIdx.y];
  const Tensor& wide = scaled.values;
  const int groups = static_cast<int>(ceil_div(out.cols, kRanks));
  const int first_rank = blockIdx.x % groups * kRanks;
  const int top = blockIdx.x / groups * kRows;
  const int cols = static_cast<int>(wide.cols);
  const auto row_at = [&](int line) {
    return static_cast<const uint8_t*>(wide.data) + min(int64_t{top + line}, wide.rows - 1) * wide.stride * kBytes;
  };

  float sums[kSquares][2 * kChunks][4] = {};
#pragma unroll 1
  for (int first_col = 0; first_col < cols; first_col += kBlockCols) {
    const int col = first_col + threadIdx.x / kWarp * kWarpCols + lane() % 4 * kLaneCols;
    struct Packs {
      WidePack<kType> at[2];
    } x[kSquares][2];
#pragma unroll
    for (int n = 0; n < 2 * kSquares; ++n)
      x[n / 2][n % 2] = load_if<Packs>(col < cols, row_at(8 * n + lane() / 4) + col * kBytes);
    struct Pairs {
      uint32_t at[kLaneCols / 2];
    } w[2 * kChunks];
#pragma unroll
    for (int n = 0; n < 2 * kChunks; ++n) {
      const int rank = first_rank + 8 * n + lane() / 4;
      w[n] = load_if<Pairs>(col < cols && rank < out.cols, address<uint16_t>(weights, rank, col));
    }
#pragma unroll
    for (int square = 0; square < kSquares; ++square) {
#pragma unroll
      for (int step = 0; step < kLaneCols / 4; ++step) {
        const auto& upper = x[square][0].at[step / 2];
        const auto& lower = x[square][1].at[step / 2];
        const int pair = step % 2 * 2;
        const uint4 a{upper.pair(pair), lower.pair(pair), upper.pair(pair + 1), lower.pair(pair + 1)};
#pragma unroll
        for (int n = 0; n < 2 * kChunks; ++n)
          multiply_add(sums[square][n], a, w[n].at[2 * step], w[n].at[2 * step + 1]);
      }
    }
  }

  extern __shared__ float4 by_warp[];  // [warp, square, eight ranks, lane]
  constexpr int kCount = kSquares * 2 * kChunks;
#pragma unroll
  for (int n = 0; n < kCount; ++n) {
    const float(&own)[4] = sums[n / (2 * kChunks)][n % (2 * kChunks)];
    by_warp[(threadIdx.x / kWarp * kCount + n) * kWarp + lane()] = {own[0], own[1], own[2], own[3]};
  }
  __syncthreads();
  const float factor = op.factor * scale_of(scaled);
  for (int n = threadIdx.x / kWarp; n < kCount; n += kWarps) {
    float4 total{};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const float4 term = by_warp[(warp * kCount + n) * kWarp + lane()];
      total = {total.x + term.x, total.y + term.y, total.z + term.z, total.w + term.w};
    }
    const int rank = first_rank + n % (2 * kChunks) * 8 + lane() % 4 * 2;
    const int row = top + n / (2 * kChunks) * kFragmentRows + lane() / 4;
    const auto store = [&](int at, float low, float high) {
      if (at < out.rows && rank < out.cols)
        *reinterpret_cast<uint32_t*>(address<uint16_t>(out, at, rank)) = Fast::pair(factor * low, factor * high);
    };
    store(row, total.x, total.y);
    store(row + 8, total.z, total.w);
  }
}

void launch_together(std::span<const DownProjections::Product> products, float factor, const Queue& queue) {
  Projections op{.factor = factor};
  std::ranges::copy(products, op.at);
  const Tensor& out = products.front().out;
  with_constants(products.front().wide.values.dtype, chunks_for(out.cols), [&]<DType kType, int kChunks>() {
    // More rows in a block read the weights less often, as long as there are blocks enough.
    const bool is_tall = kType != DType::bf16 && out.rows >= 48 * queue.gpu.multiprocessors;
    const int squares = is_tall ? 4 : 2;
    const dim3 grid{blocks_for(out.cols, kChunks * kRankChunk) * blocks_for(out.rows, squares * kFragmentRows),
                    static_cast<unsigned>(products.size())};
    launch_as(queue, {.blocks = grid, .shared_bytes = sizeof(float4) * kThreads * squares * 2 * kChunks},
              is_tall ? project_down < kType, kChunks, kType != DType::bf16 ? 4 : 2 > : project_down<kType, kChunks, 2>,
              op);
  });
}

}  // namespace

void execute(const DownProjections& op, const Queue& queue) {
  std::vector<DownProjections::Product> suited;
  for (const auto& one : op.products) {
    const Arena::Scope scope(queue.scratch);
    suits_narrow_kernels(one.wide, one.out) && Fast::suits({one.weights}) ? suited.push_back(one)
                                                                          : execute(op.as_gemm(one), queue);
  }
  for_each_run(
      suited, [](const auto& one) { return one.out.cols; },
      [&](auto products) { launch_together(products, op.factor, queue); });
}

}  // namespace octavo::cuda
