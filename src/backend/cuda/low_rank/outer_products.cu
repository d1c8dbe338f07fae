// A block takes 128 columns of a range of rows of the wide matrix, and leaves its sums in scratch space. A second
// kernel adds up the ranges. The products sum over rows, so a lane pairs the values of two rows, and nothing is
// transposed.

#include "backend/cuda/low_rank/wide_packs.cuh"

namespace octavo::cuda {
namespace {

constexpr int kWarpCols = 8 * kPack;
constexpr int kWarpsAcross = 2;
constexpr int kWarpsDown = kWarps / kWarpsAcross;
constexpr int kBlockCols = kWarpsAcross * kWarpCols;
constexpr int kRowsInStep = kWarpsDown * kFragmentRows;

struct Term {
  OuterProducts::Product product;
  Tensor partials;  ///< FP32 [ranges × rank, columns]
};

struct Terms {
  Term at[kMostProducts];
  int first_blocks[kMostProducts];  ///< across
  int count;
  int range;  ///< rows

  __device__ int index_of(int across) const {
    int index = 0;
    while (index + 1 < count && first_blocks[index + 1] <= across) ++index;
    return index;
  }
};

/// The grid is [the groups of chunks × the blocks across all the products, the ranges].
template <DType kType, int kChunks>
__global__ void __launch_bounds__(kThreads, kChunks == 1 ? 2 : 1) sum_ranges(const __grid_constant__ Terms op) {
  constexpr int kRanks = kChunks * kRankChunk;
  constexpr int kBytes = WidePack<kType>::kBytes;
  constexpr int kSteps = 4 / kBytes;  // that are loaded at once
  const int rank = static_cast<int>(op.at[0].product.narrow.cols);
  const int groups = static_cast<int>(ceil_div(rank, kRanks));
  const int first_rank = blockIdx.x % groups * kRanks;
  const int index = op.index_of(blockIdx.x / groups);
  const int first_col = (blockIdx.x / groups - op.first_blocks[index]) * kBlockCols;
  const Tensor wide = op.at[index].product.wide.values;
  const Tensor narrow = op.at[index].product.narrow;
  const int warp = threadIdx.x / kWarp;
  const int col = first_col + warp % kWarpsAcross * kWarpCols + lane() / 4 * kPack;
  const int own_rank = first_rank + lane() / 4 * 2;
  const int end = static_cast<int>(min(wide.rows, int64_t{op.range} * (blockIdx.y + 1)));
  const auto wide_at = [&](int row, int at) {
    return static_cast<const uint8_t*>(wide.data) + (row * wide.stride + at) * kBytes;
  };

  float sums[kChunks][2][kPack / 2][4] = {};
#pragma unroll 1
  for (int top = op.range * blockIdx.y; top < end; top += kSteps * kRowsInStep) {
    WidePack<kType> x[kSteps][4];
    uint32_t v[kSteps][kChunks][4];
#pragma unroll
    for (int n = 0; n < 4 * kSteps; ++n) {
      const int row = top + n / 4 * kRowsInStep + warp / kWarpsAcross * kFragmentRows + n % 4 * 4 + lane() % 4;
      x[n / 4][n % 4] = load_if<WidePack<kType>>(row < end && col < wide.cols, wide_at(row, col));
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const int at = own_rank + chunk * kRankChunk;
        v[n / 4][chunk][n % 4] = load_if<uint32_t>(row < end && at < rank, address<uint16_t>(narrow, row, at));
      }
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int pair = 0; pair < kPack / 2; ++pair) {
        const auto& rows = x[step];
        const uint4 a{rows[0].pair_with(rows[1], 2 * pair), rows[0].pair_with(rows[1], 2 * pair + 1),
                      rows[2].pair_with(rows[3], 2 * pair), rows[2].pair_with(rows[3], 2 * pair + 1)};
#pragma unroll
        for (int n = 0; n < 2 * kChunks; ++n) {
          const uint32_t(&b)[4] = v[step][n / 2];
          const int halves = n % 2 == 0 ? 0x5410 : 0x7632;
          multiply_add(sums[n / 2][n % 2][pair], a, __byte_perm(b[0], b[1], halves), __byte_perm(b[2], b[3], halves));
        }
      }
    }
  }

  // Of each chunk, a lane now has its own eight columns of four neighbouring ranks.
  __shared__ float4 by_warp[kWarpsDown][kRankChunk][kBlockCols / 4];
  const Tensor& partials = op.at[index].partials;
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    __syncthreads();
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const auto& own = sums[chunk][n % 2];
      const int second = n / 2 % 2;
      const int pair = n / 4 * 2;
      by_warp[warp / kWarpsAcross][lane() % 4 * 4 + n % 4][(col - first_col) / 4 + n / 4] = {
          own[pair][second], own[pair][2 + second], own[pair + 1][second], own[pair + 1][2 + second]};
    }
    __syncthreads();
    for (int line = warp; line < kRankChunk; line += kWarps) {
      float4 total{};
#pragma unroll
      for (const auto& terms : by_warp) {
        const float4 term = terms[line][lane()];
        total = {total.x + term.x, total.y + term.y, total.z + term.z, total.w + term.w};
      }
      const int at = first_rank + chunk * kRankChunk + line;
      if (at < rank && first_col + 4 * lane() < wide.cols)
        *reinterpret_cast<float4*>(address<float>(partials, blockIdx.y * rank + at, first_col + 4 * lane())) = total;
    }
  }
}

struct Totals {
  Term at[2 * kMostProducts];
};

/// A thread for each sum. The grid's second dimension counts the products.
__global__ void add_ranges(const __grid_constant__ Totals op) {
  const auto& [product, partials] = op.at[blockIdx.y];
  const auto rank = static_cast<int>(product.narrow.cols);
  const auto index = static_cast<uint32_t>(global_thread());
  const int col = index % static_cast<uint32_t>(partials.cols);
  const int line = index / static_cast<uint32_t>(partials.cols);
  if (line >= rank) return;
  const int row = product.sum_transposed ? col : line;
  const int across = product.sum_transposed ? line : col;
  const float before = load_one(product.sum, row, across);
  float total = 0;
  constexpr int kAtOnce = 16;
  for (int first = line; first < partials.rows; first += kAtOnce * rank) {
    float terms[kAtOnce];
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n)
      terms[n] = first + n * rank < partials.rows ? *address<float>(partials, first + n * rank, col) : 0;
    for (const float term : terms) total += term;
  }
  store_one(product.sum, row, across, fmaf(total, scale_of(product.wide), before));
}

/// Appends what it leaves for `add_ranges`.
void launch_together(std::span<const OuterProducts::Product> products, std::vector<Term>& terms, const Queue& queue) {
  const Tensor& narrow = products.front().narrow;
  const int chunks = chunks_for(narrow.cols);
  Terms op{.count = static_cast<int>(products.size())};
  unsigned across = 0;
  for (size_t i = 0; i < products.size(); ++i) {
    op.first_blocks[i] = static_cast<int>(across);
    across += blocks_for(products[i].wide.values.cols, kBlockCols);
  }
  across *= blocks_for(narrow.cols, chunks * kRankChunk);
  // As many ranges as fill the GPU once. Fewer rows never need more scratch space.
  const int64_t at_once = int64_t{chunks == 1 ? 2 : 1} * queue.gpu.multiprocessors;
  const int64_t most = std::clamp<int64_t>(at_once / across, 1, ceil_div(narrow.rows, 4 * kRowsInStep));
  op.range = static_cast<int>(round_up(ceil_div(narrow.rows, most), kRowsInStep));
  const unsigned ranges = blocks_for(narrow.rows, op.range);
  for (size_t i = 0; i < products.size(); ++i) {
    const Tensor room = queue.scratch.matrix(DType::f32, most * narrow.cols, products[i].wide.values.cols);
    op.at[i] = terms.emplace_back(Term{products[i], room.slice_rows(0, ranges * narrow.cols)});
  }
  with_constants(products.front().wide.values.dtype, chunks, [&]<DType kType, int kChunks>() {
    launch(queue, sum_ranges<kType, kChunks>, {across, ranges}, op);
  });
}

}  // namespace

void execute(const OuterProducts& op, const Queue& queue) {
  std::vector<OuterProducts::Product> suited;
  for (const auto& one : op.products) {
    const Arena::Scope scope(queue.scratch);
    suits_narrow_kernels(one.wide, one.narrow) ? suited.push_back(one) : execute(OuterProducts::as_gemm(one), queue);
  }
  std::vector<Term> terms;
  for_each_run(
      suited, [](const auto& one) { return one.narrow.cols; },
      [&](auto products) { launch_together(products, terms, queue); });
  for (size_t first = 0; first < terms.size(); first += std::size(Totals{}.at)) {
    Totals totals;
    dim3 grid{0, 0};
    for (; grid.y < std::size(totals.at) && first + grid.y < terms.size(); ++grid.y) {
      totals.at[grid.y] = terms[first + grid.y];
      grid.x = std::max(grid.x, blocks_for(totals.at[grid.y].product.sum.size()));
    }
    launch(queue, add_ranges, grid, totals);
  }
}

}  // namespace octavo::cuda
