// Two kernels: x · aᵀ into scratch space, and then its product with bᵀ into y. Memory bounds both. A tile's sixteen
// rows are one operand of the tensor cores, so its adapter's matrices are read once for all of them.

#include <array>

#include "backend/cuda/fragments.cuh"
#include "backend/cuda/grid.cuh"

namespace octavo::cuda {
namespace {

static_assert(kAdapterTileRows == kFragmentRows && kRankStep == 16);

/// Of `kChunk` columns, that a warp of `project_up` takes in turn.
constexpr int kChunksInWarp = 4;

/// Where a step of the rank lies in a tile's rows of `narrow`.
__device__ int64_t narrow_col(const AddAdapters& op, int64_t part, int first) { return part * op.bank.b.cols + first; }

/// Of `project_down`. A step has about one block for each multiprocessor, which must keep enough loads on their way.
constexpr int kDownWarps = 16;

/// A block has one tile and sixteen rows of each part's `a`. Its warps share out the inputs.
template <int kParts>
__global__ void __launch_bounds__(kDownWarps* kWarp)
    project_down(const __grid_constant__ AddAdapters op, const Tensor narrow) {
  constexpr int kLoads = kParts == 1 ? 4 : 2;
  __shared__ float by_warp[kDownWarps][kParts][kFragmentRows][kRankStep];
  follow_earlier_kernel();
  const AdapterTile& tile = op.tiles.all[blockIdx.x];
  const int first = blockIdx.y * kRankStep;
  if (first >= tile.rank || tile.count == 0) return;
  const uint16_t* lines[1 + kParts][2];  // of x, and then of each a
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int line = fragment_row(half);
    lines[0][half] = address<uint16_t>(op.x, tile.rows[min(line, tile.count - 1)]);
#pragma unroll
    for (int part = 0; part < kParts; ++part)
      lines[1 + part][half] = address<uint16_t>(op.bank.a, op.bank.first_of_a(tile.slot, part) + first + line);
  }
  const int inputs = static_cast<int>(op.x.cols);
  const int warp = threadIdx.x / kWarp;
  Square sums[kParts];
  for (int start = warp * kLoads * kChunk; start < inputs; start += kDownWarps * kLoads * kChunk) {
    uint4 packs[kLoads][1 + kParts][2];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int col = start + i * kChunk + lane() % 4 * kPack;
#pragma unroll
      for (int n = 0; n < 2 * (1 + kParts); ++n)
        packs[i][n / 2][n % 2] = col < inputs ? *reinterpret_cast<const uint4*>(lines[n / 2][n % 2] + col) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const auto& [upper, lower] = packs[i][0];
#pragma unroll
      for (int n = 0; n < 2 * kParts; ++n) {
        const uint4& b = packs[i][1 + n / 2][n % 2];
        multiply_add(sums[n / 2].values[n % 2], {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
        multiply_add(sums[n / 2].values[n % 2], {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 8 * kParts; ++i)
    by_warp[warp][i / 8][fragment_row(i / 4 % 2)][Square::col(i % 4)] = sums[i / 8].at(i / 4 % 2, i % 4);
  __syncthreads();
  for (int index = threadIdx.x; index < kParts * kFragmentRows * kRankStep; index += kDownWarps * kWarp) {
    const int part = index / (kFragmentRows * kRankStep);
    const int line = index / kRankStep % kFragmentRows;
    const int col = index % kRankStep;
    float total = 0;
#pragma unroll
    for (const auto& own : by_warp) total += own[part][line][col];
    store_one(narrow, int64_t{blockIdx.x} * kFragmentRows + line, narrow_col(op, part, first) + col, total);
  }
}

/// Eight neighbouring columns of each of a lane's two rows.
struct LanePacks {
  Pack rows[2];
};

/// y and what the adapter adds to it, in the `kChunk` columns from `first`.
__device__ LanePacks adapted_chunk(const AddAdapters& op, const Tensor& narrow, const AdapterTile& tile,
                                   const int (&rows)[2], int first) {
  uint4 y[2];
#pragma unroll
  for (int half = 0; half < 2; ++half)
    y[half] = rows[half] >= 0 ? Fast::load(op.y, rows[half], first + lane() % 4 * kPack) : uint4{};
  // An instruction gives each lane two of its eight columns. These rows of `b` make the four pairs neighbours.
  const int64_t b_row = tile.slot * op.y.cols + first + lane() / 8 * kPack + lane() / 4 % 2;
  float sums[kPack / 2][4] = {};
  for (int step = 0; step < tile.rank; step += kRankStep) {
    const int k = step + lane() % 4 * 4;
    const auto four_of = [&](int half) {
      return *reinterpret_cast<const uint2*>(address<uint16_t>(
          narrow, int64_t{blockIdx.x} * kFragmentRows + fragment_row(half), narrow_col(op, op.bank.part_of(first), k)));
    };
    const uint2 upper = four_of(0);
    const uint2 lower = four_of(1);
#pragma unroll
    for (int pair = 0; pair < kPack / 2; ++pair) {
      const uint2 b = *reinterpret_cast<const uint2*>(address<uint16_t>(op.bank.b, b_row + 2 * pair, k));
      multiply_add(sums[pair], {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
    }
  }
  LanePacks out{{Fast::unpack(y[0]), Fast::unpack(y[1])}};
#pragma unroll
  for (int i = 0; i < 2 * kPack; ++i) out.rows[i / kPack][i % kPack] += sums[i % kPack / 2][i / kPack * 2 + i % 2];
  return out;
}

template <bool kActivates>
__global__ void __launch_bounds__(kThreads) project_up(const __grid_constant__ AddAdapters op, const Tensor narrow) {
  follow_earlier_kernel();
  const AdapterTile& tile = op.tiles.all[blockIdx.x];
  if (tile.count == 0 || (!kActivates && tile.rank == 0)) return;
  const Tensor& out = kActivates ? op.activated : op.y;
  const int cols = static_cast<int>(out.cols);
  const int rows[2] = {fragment_row(0) < tile.count ? tile.rows[fragment_row(0)] : -1,
                       fragment_row(1) < tile.count ? tile.rows[fragment_row(1)] : -1};
  for (int turn = 0; turn < kChunksInWarp; ++turn) {
    const int first = ((block_y() * kChunksInWarp + turn) * kWarps + threadIdx.x / kWarp) * kChunk;
    if (first >= cols) return;
    LanePacks sums = adapted_chunk(op, narrow, tile, rows, first);
    if constexpr (kActivates) {
      const LanePacks values = adapted_chunk(op, narrow, tile, rows, cols + first);
#pragma unroll
      for (int i = 0; i < 2 * kPack; ++i) {
        float& gate = sums.rows[i / kPack][i % kPack];
        gate = op.activate(gate, values.rows[i / kPack][i % kPack]);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (rows[half] >= 0) Fast::store(out, rows[half], first + lane() % 4 * kPack, sums.rows[half]);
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
  const std::array down{project_down<1>, project_down<2>, project_down<3>};
  launch_as(queue, {.blocks = {tiles, steps.z}, .threads = kDownWarps * kWarp, .follows = true},
            down.at(op.bank.parts - 1), op, narrow);
  launch_as(queue, {.blocks = folded_grid(tiles, blocks_for(cols, kChunksInWarp * kWarps * kChunk)), .follows = true},
            op.activated ? project_up<true> : project_up<false>, op, narrow);
}

}  // namespace octavo::cuda
