// A GEMM of few rows, which is bound by reading its weights.
//
// The weights are the tall side of the product: a block takes 128 of their rows, and the blocks of a cluster share the
// depth and then add up their sums. A block starts before the kernel that makes its input has finished, and fetches
// weights meanwhile, so memory stays busy between one GEMM and the next.

#include "backend/cuda/hopper/ending.cuh"
#include "backend/cuda/hopper/tile_map.h"
#include "backend/cuda/hopper/wgmma.cuh"

namespace octavo::cuda {
namespace {

constexpr int kHalf = 64;  ///< rows of weights for each warp group
constexpr int kHalfBytes = kHalf * kSwizzleBytes;
constexpr int kMultipliers = 2 * kGroup;
constexpr int kMostStages = 12;
constexpr int kSumsStride = 2 * kHalf + 4;  ///< which spreads a warp's stores over the banks

struct Problem {
  CUtensorMap inputs;
  CUtensorMap weights;
  Ending ending;
  TileColumns columns;
  int steps;  ///< of kSwizzleBytes, in the whole depth
  int split;  ///< blocks in a cluster
  int stages;
  int twins;
  int rotate;
  int early;
};

struct Barriers {
  Barrier loaded[kMostStages];
  Barrier used[kMostStages];
};

__host__ __device__ constexpr int stage_bytes(int rows) { return 2 * kHalfBytes + rows * kSwizzleBytes; }

/// A block's share of the work and its memory.
template <DType kType, int kRows>
class Block {
 public:
  __device__ Block(const Problem& problem, uint8_t* memory)
      : problem_(problem),
        memory_(memory),
        barriers_(*reinterpret_cast<Barriers*>(stage(problem.stages))),
        tile_(blockIdx.x / (problem.split * problem.twins) * problem.twins + twin()),
        rank_(blockIdx.x / problem.twins % problem.split),
        first_(problem.steps * rank_ / problem.split),
        steps_(problem.steps * (rank_ + 1) / problem.split - first_),
        turn_(problem.rotate * (tile_ / problem.twins) % steps_) {}

  /// By one thread.
  __device__ void start() const {
    prefetch_map(problem_.weights);
    prefetch_map(problem_.inputs);
    for (int slot = 0; slot < problem_.stages; ++slot) {
      barriers_.loaded[slot].start(1);
      barriers_.used[slot].start(problem_.twins * kMultipliers / kWarp);
    }
  }

  /// By one thread.
  __device__ void load() const {
    const int first_round = min(problem_.stages, steps_);
    for (int step = 0; step < first_round; ++step) load_weights(step, step);
    wait_for_earlier_kernel();
    for (int step = 0; step < first_round; ++step) load_inputs(step, step);
    for (int step = first_round, slot = 0, round = 0; step < steps_; ++step, advance(slot, round)) {
      if (step == max(steps_ - problem_.early, first_round)) let_next_kernel_start();
      barriers_.used[slot].wait(round);
      load_weights(step, slot);
      load_inputs(step, slot);
    }
    let_next_kernel_start();  // any sooner, and its fetches would only compete with these
  }

  /// Leaves the block's sums where the stages were, as [row, column].
  __device__ void multiply() const {
    const uint32_t used = barriers_.used[0].address_in(rank_ * problem_.twins + lane() % problem_.twins);
    float sums[kParts][kPartRows / 2] = {};
#pragma unroll 1
    for (int step = 0, slot = 0, round = 0; step < steps_; ++step, advance(slot, round)) {
      const Operand weights = Operand::at(stage(slot) + warp_group() * kHalfBytes);
      const Operand inputs = Operand::at(stage(slot) + 2 * kHalfBytes);
      barriers_.loaded[slot].wait(round);
      for (auto& part : sums) pin(part);
      begin_products();
#pragma unroll
      for (int byte = 0; byte < kSwizzleBytes; byte += 32) {
#pragma unroll
        for (int part = 0; part < kParts; ++part)
          add_product<kType>(sums[part], weights.plus(byte), inputs.plus(part * kPartRows * kSwizzleBytes + byte));
      }
      commit_products();
      wait_for_products<0>();
      for (auto& part : sums) pin(part);
      if (lane() < problem_.twins) Barrier::arrive_at(used + slot * sizeof(Barrier));
    }
    asm volatile("bar.sync 1, %0;" ::"n"(kMultipliers) : "memory");
    float* own = sum_at(lane() % 4 * 2, threadIdx.x / kWarp * 16 + lane() / 4);
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i)
      own[(i / 4 * 8 + i % 2) * kSumsStride + i / 2 % 2 * 8] = sums[i / (kPartRows / 2)][i % (kPartRows / 2)];
  }

  __device__ void place(PackPair& pair) const {
    pair.place(problem_.ending, problem_.columns, kHalf, tile_, threadIdx.x % kPairs);
  }

  __device__ int first_row() const { return threadIdx.x / kPairs * problem_.split + rank_; }

  /// Once the whole cluster has its sums.
  __device__ void finish(const PackPair& pair, PackPair::Row loaded) const {
    const int stride = kMultipliers / kPairs * problem_.split;
#pragma unroll 1
    for (int row = first_row(); row < problem_.ending.gemm.out.rows; row += stride) {
      Pack sums[2] = {};
#pragma unroll 2
      for (int block = 0; block < problem_.split; ++block) {
#pragma unroll
        for (int i = 0; i < 2 * kPack; i += 4) {
          const float4 four =
              load_from_block(sum_at(row, pair.col_in_tile(i / kPack) + i % kPack), block * problem_.twins + twin());
          float* to = &sums[i / kPack][i % kPack];
          to[0] += four.x, to[1] += four.y, to[2] += four.z, to[3] += four.w;
        }
      }
      pair.finish(problem_.ending, row, loaded, sums);
      loaded = pair.load(problem_.ending, row + stride);
    }
  }

 private:
  static constexpr int kPartRows = kRows <= 128 ? kRows : kRows % 128 == 0 ? 128 : 64;
  static constexpr int kParts = kRows / kPartRows;
  static constexpr int kPairs = kHalf / kPack;

  __device__ int twin() const { return blockIdx.x % problem_.twins; }
  __device__ uint8_t* stage(int slot) const { return memory_ + slot * stage_bytes(kRows); }
  __device__ float* sum_at(int row, int col) const {
    return reinterpret_cast<float*>(memory_) + row * kSumsStride + col;
  }
  __device__ int col_of(int step) const {
    step += turn_;
    return (first_ + (step < steps_ ? step : step - steps_)) * kSwizzleBytes / (kType == DType::bf16 ? 2 : 1);
  }
  __device__ int weight_row(int half) const {
    return tile_ * problem_.columns.step + half * problem_.columns.second_half;
  }

  __device__ void advance(int& slot, int& round) const {
    if (++slot < problem_.stages) return;
    slot = 0;
    ++round;
  }

  __device__ void load_weights(int step, int slot) const {
    barriers_.loaded[slot].expect(stage_bytes(kRows));
    for (int half = 0; half < 2; ++half) {
      load_tile_once(stage(slot) + half * kHalfBytes, problem_.weights, weight_row(half), col_of(step),
                     barriers_.loaded[slot]);
    }
  }

  __device__ void load_inputs(int step, int slot) const {
    uint8_t* inputs = stage(slot) + 2 * kHalfBytes;
    if (problem_.twins == 1) return load_tile(inputs, problem_.inputs, 0, col_of(step), barriers_.loaded[slot]);
    const int row = twin() * kRows / 2;
    load_tile_for_pair(inputs + row * kSwizzleBytes, problem_.inputs, row, col_of(step), barriers_.loaded[slot],
                       2 * rank_);
  }

  const Problem& problem_;
  uint8_t* memory_;
  Barriers& barriers_;
  int tile_;
  int rank_;
  int first_;
  int steps_;
  int turn_;
};

template <DType kType, int kRows>
__global__ void __launch_bounds__(kMultipliers + kWarp, kRows <= 128 ? 2 : 1)
    multiply_few_rows(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  const Block<kType, kRows> block(problem, swizzled_memory);
  if (threadIdx.x == kMultipliers) block.start();
  problem.twins > 1 ? meet_cluster() : __syncthreads();
  const auto share_sums = [&] { problem.split > 1 ? share_with_cluster() : static_cast<void>(__barrier_sync(0)); };
  if (warp_group() == 2) {
    if (is_elected()) block.load();
    __syncwarp();
    share_sums();
  } else {
    // With many sums, there are no registers to hold these meanwhile.
    constexpr bool kLoadsFirst = kRows <= 32;
    PackPair pair;
    if (!kLoadsFirst) block.multiply();
    block.place(pair);
    wait_for_earlier_kernel();
    const PackPair::Row loaded = pair.load(problem.ending, block.first_row());
    if (kLoadsFirst) block.multiply();
    share_sums();
    block.finish(pair, loaded);
  }
  if (problem.split * problem.twins > 1) meet_cluster();  // the others may still be reading
}

template <int kRows>
void launch_for(const Ending& ending, const Queue& queue) {
  const Gemm& op = ending.gemm;
  const TileColumns columns = ending.columns(kHalf);
  const auto steps = static_cast<int>(ceil_div(op.b.values.row_bytes(), kSwizzleBytes));
  int split = 1;
  while (split < 8 && 2 * split * columns.tiles <= (kRows <= 128 ? tuned("BLOCKS", 200) : 132) && steps >= 8 * split)
    split *= 2;
  split = tuned("SPLIT", split);
  const int twins = tuned("TWINS", 1);
  const int stages =
      std::min<int>(kMostStages, (kRows <= 128 && !tuned("WHOLE", 0) ? 112 << 10 : 225 << 10) / stage_bytes(kRows));
  const Problem problem{tile_map(op.a.values, kRows / twins),
                        tile_map(op.b.values, kHalf),
                        ending,
                        columns,
                        steps,
                        split,
                        stages,
                        twins,
                        static_cast<int>(tuned("ROTATE", 0)),
                        static_cast<int>(tuned("EARLY", 0))};
  launch_as(
      queue,
      {.blocks = static_cast<unsigned>(round_up(columns.tiles, twins) * split),
       .threads = kMultipliers + kWarp,
       .shared_bytes = stages * stage_bytes(kRows) + sizeof(Barriers),
       .cluster = static_cast<unsigned>(split * twins),
       .follows = true},
      op.a.values.dtype == DType::bf16 ? multiply_few_rows<DType::bf16, kRows> : multiply_few_rows<DType::e4m3, kRows>,
      problem);
}

}  // namespace

void run_thin_gemm(const Ending& ending, const Queue& queue) {
  const int64_t rows = ending.gemm.out.rows;
  if (rows <= 16) return launch_for<16>(ending, queue);
  if (rows <= 32) return launch_for<32>(ending, queue);
  if (rows <= 64) return launch_for<64>(ending, queue);
  if (rows <= 128) return launch_for<128>(ending, queue);
  if (rows <= 192) return launch_for<192>(ending, queue);
  launch_for<kMostThinRows>(ending, queue);
}

}  // namespace octavo::cuda
