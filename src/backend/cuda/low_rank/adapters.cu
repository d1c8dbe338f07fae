// Two kernels: x · aᵀ into scratch space, and then its product with bᵀ into y. Memory bounds both. A tile's sixteen
// rows are one operand of the tensor cores, so its adapter's matrices are read once for all of them.

#include "backend/cuda/fragments.cuh"
#include "backend/cuda/grid.cuh"

namespace octavo::cuda {
namespace {

static_assert(kAdapterTileRows == kFragmentRows && kRankStep == 16);

/// Of `kChunk` columns, that a warp of `project_up` takes in turn.
constexpr int kChunksInWarp = 4;

/// Where a step of the rank lies in a tile's rows of `narrow`.
__device__ int64_t narrow_col(const AddAdapters& op, int64_t part, int first) { return part * op.bank.b.cols + first; }

/// A block has one tile and sixteen rows of `a`. Its warps share out the inputs.
__global__ void __launch_bounds__(kThreads, 2)
    project_down(const __grid_constant__ AddAdapters op, const Tensor narrow) {
  constexpr int kLoads = 4;
  constexpr int kAtOnce = kWarps * kLoads * kChunk;
  __shared__ float by_warp[kWarps][kFragmentRows][kRankStep];
  follow_earlier_kernel();
  const AdapterTile& tile = op.tiles.all[blockIdx.x];
  const int part = blockIdx.y;
  const int first = blockIdx.z * kRankStep;
  if (first >= tile.rank) return;
  const uint16_t* x[2];
  const uint16_t* a[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int line = fragment_row(half);
    x[half] = line < tile.count ? address<uint16_t>(op.x, tile.rows[line]) : nullptr;
    a[half] = address<uint16_t>(op.bank.a, op.bank.first_of_a(tile.slot, part) + first + line);
  }
  const int inputs = static_cast<int>(op.x.cols);
  const int warp = threadIdx.x / kWarp;
  uint4 rows[kLoads][2];
  uint4 weights[kLoads][2];
  const auto load = [&](int start, int i) {
    const int col = start + i * kChunk + lane() % 4 * kPack;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows[i][half] = col < inputs && x[half] != nullptr ? *reinterpret_cast<const uint4*>(x[half] + col) : uint4{};
      weights[i][half] = col < inputs ? *reinterpret_cast<const uint4*>(a[half] + col) : uint4{};
    }
  };
#pragma unroll
  for (int i = 0; i < kLoads; ++i) load(warp * kLoads * kChunk, i);
  Square sum;
  // Loading a turn ahead keeps all of a turn's loads under way together.
#pragma unroll 1
  for (int start = warp * kLoads * kChunk; start < inputs; start += kAtOnce) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const uint4& upper = rows[i][0];
      const uint4& lower = rows[i][1];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4& b = weights[i][half];
        multiply_add(sum.values[half], {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
        multiply_add(sum.values[half], {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
      }
      load(start + kAtOnce, i);
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) by_warp[warp][fragment_row(i / 4)][Square::col(i % 4)] = sum.at(i / 4, i % 4);
  __syncthreads();
  static_assert(kThreads == kFragmentRows * kRankStep);
  const int line = threadIdx.x / kRankStep;
  const int col = threadIdx.x % kRankStep;
  float total = 0;
#pragma unroll
  for (int other = 0; other < kWarps; ++other) total += by_warp[other][line][col];
  store_one(narrow, int64_t{blockIdx.x} * kFragmentRows + line, narrow_col(op, part, first) + col, total);
}

/// Eight neighbouring columns of each of a lane's two rows.
struct LanePacks {
  Pack rows[2];
};

/// y and what the adapter adds to it, in the `kChunk` columns from each of `firsts`.
__device__ void adapt_chunks(const AddAdapters& op, const Tensor& narrow, const AdapterTile& tile, const int (&rows)[2],
                             const int (&firsts)[2], LanePacks (&out)[2]) {
  uint4 y[2][2];
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    const int row = rows[n % 2];
    y[n / 2][n % 2] = row >= 0 ? Fast::load(op.y, row, firsts[n / 2] + lane() % 4 * kPack) : uint4{};
  }
  float sums[2][kPack / 2][4] = {};
#pragma unroll 1
  for (int k = lane() % 4 * 4; k < tile.rank; k += kRankStep) {
    uint2 lines[2][2];
    uint2 b[2][kPack / 2];
#pragma unroll
    for (int chunk = 0; chunk < 2; ++chunk) {
      // An instruction gives each lane two of its eight columns. These rows of `b` make the four pairs neighbours.
      const int64_t b_row = tile.slot * op.y.cols + firsts[chunk] + lane() / 8 * kPack + lane() / 4 % 2;
#pragma unroll
      for (int pair = 0; pair < kPack / 2; ++pair)
        b[chunk][pair] = *reinterpret_cast<const uint2*>(address<uint16_t>(op.bank.b, b_row + 2 * pair, k));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        lines[chunk][half] = *reinterpret_cast<const uint2*>(
            address<uint16_t>(narrow, int64_t{blockIdx.x} * kFragmentRows + fragment_row(half),
                              narrow_col(op, op.bank.part_of(firsts[chunk]), k)));
      }
    }
#pragma unroll
    for (int n = 0; n < kPack; ++n) {
      const auto& [upper, lower] = lines[n % 2];
      multiply_add(sums[n % 2][n / 2], {upper.x, lower.x, upper.y, lower.y}, b[n % 2][n / 2].x, b[n % 2][n / 2].y);
    }
  }
#pragma unroll
  for (int chunk = 0; chunk < 2; ++chunk) {
    out[chunk] = {{Fast::unpack(y[chunk][0]), Fast::unpack(y[chunk][1])}};
#pragma unroll
    for (int i = 0; i < 2 * kPack; ++i)
      out[chunk].rows[i / kPack][i % kPack] += sums[chunk][i % kPack / 2][i / kPack * 2 + i % 2];
  }
}

/// A warp takes two chunks at once: neighbours, or gates and their values.
template <bool kActivates>
__global__ void __launch_bounds__(kThreads, 2) project_up(const __grid_constant__ AddAdapters op, const Tensor narrow) {
  constexpr int kWritten = kActivates ? 1 : 2;
  follow_earlier_kernel();
  const AdapterTile& tile = op.tiles.all[blockIdx.x];
  if (tile.count == 0 || (!kActivates && tile.rank == 0)) return;
  const Tensor& out = kActivates ? op.activated : op.y;
  const int cols = static_cast<int>(out.cols);
  const int rows[2] = {fragment_row(0) < tile.count ? tile.rows[fragment_row(0)] : -1,
                       fragment_row(1) < tile.count ? tile.rows[fragment_row(1)] : -1};
  for (int turn = 0; turn < kChunksInWarp; turn += kWritten) {
    const int first = ((block_y() * kChunksInWarp + turn) * kWarps + threadIdx.x / kWarp * kWritten) * kChunk;
    if (first >= cols) return;
    const int firsts[2] = {first, kActivates ? cols + first : min(first + kChunk, cols - kChunk)};
    LanePacks sums[2];
    adapt_chunks(op, narrow, tile, rows, firsts, sums);
    if constexpr (kActivates) {
#pragma unroll
      for (int i = 0; i < 2 * kPack; ++i) {
        float& gate = sums[0].rows[i / kPack][i % kPack];
        gate = op.activate(gate, sums[1].rows[i / kPack][i % kPack]);
      }
    }
#pragma unroll
    for (int n = 0; n < 2 * kWritten; ++n) {
      if (rows[n % 2] >= 0) Fast::store(out, rows[n % 2], firsts[n / 2] + lane() % 4 * kPack, sums[n / 2].rows[n % 2]);
    }
  }
}

// For FP32, and for sizes that fill no whole chunks.

/// A warp has one value of `narrow` at a time.
__global__ void project_down_plainly(const __grid_constant__ AddAdapters op, const Tensor narrow) {
  const AdapterTile& tile = op.tiles.all[blockIdx.x];
  const int first = blockIdx.z * kRankStep;
  if (first >= tile.rank) return;
  for (int index = threadIdx.x / kWarp; index < tile.count * kRankStep; index += kWarps) {
    const int line = index / kRankStep;
    const int k = first + index % kRankStep;
    float sum = 0;
    for (int64_t col = lane(); col < op.x.cols; col += kWarp)
      sum += load_one(op.x, tile.rows[line], col) *
             load_one(op.bank.a, op.bank.first_of_a(tile.slot, blockIdx.y) + k, col);
    sum = warp_sum(sum);
    if (lane() == 0) store_one(narrow, int64_t{blockIdx.x} * kFragmentRows + line, narrow_col(op, blockIdx.y, k), sum);
  }
}

/// A thread has one column.
__global__ void project_up_plainly(const __grid_constant__ AddAdapters op, const Tensor narrow) {
  const AdapterTile& tile = op.tiles.all[blockIdx.x];
  const bool activates = op.activated.data != nullptr;
  const Tensor& out = activates ? op.activated : op.y;
  const int64_t own = int64_t{block_y()} * kThreads + threadIdx.x;
  if (own >= out.cols) return;
  for (int line = 0; line < tile.count; ++line) {
    const auto adapted = [&](int64_t col) {
      float sum = 0;
      for (int k = 0; k < tile.rank; ++k) {
        sum += load_one(narrow, int64_t{blockIdx.x} * kFragmentRows + line, narrow_col(op, op.bank.part_of(col), k)) *
               load_one(op.bank.b, tile.slot * op.y.cols + col, k);
      }
      return load_one(op.y, tile.rows[line], col) + sum;
    };
    store_one(out, tile.rows[line], own, activates ? op.activate(adapted(own), adapted(out.cols + own)) : adapted(own));
  }
}

bool fills_chunks(const AddAdapters& op) {
  const auto is_whole = [&](int64_t cols) { return cols % kChunk == 0 || cols > op.y.cols; };
  return Fast::suits({op.x, op.y, op.activated, op.bank.a, op.bank.b}) && op.x.cols % kPack == 0 &&
         is_whole(op.activated ? op.activated.cols : op.y.cols) && is_whole(op.bank.second) && is_whole(op.bank.third);
}

}  // namespace

void execute(const AddAdapters& op, const Queue& queue) {
  const Tensor narrow =
      queue.scratch.matrix(op.x.dtype, op.tiles.count * kFragmentRows, op.bank.parts * op.bank.b.cols);
  const auto tiles = static_cast<unsigned>(op.tiles.count);
  const dim3 steps(tiles, static_cast<unsigned>(op.bank.parts), blocks_for(op.bank.b.cols, kRankStep));
  const int64_t cols = op.activated ? op.activated.cols : op.y.cols;
  if (!fills_chunks(op)) {
    launch(queue, project_down_plainly, steps, op, narrow);
    return launch(queue, project_up_plainly, folded_grid(tiles, blocks_for(cols)), op, narrow);
  }
  launch_as(queue, {.blocks = steps, .follows = true}, project_down, op, narrow);
  launch_as(queue, {.blocks = folded_grid(tiles, blocks_for(cols, kChunksInWarp * kWarps * kChunk)), .follows = true},
            op.activated ? project_up<true> : project_up<false>, op, narrow);
}

}  // namespace octavo::cuda
