// A GEMM of few rows, which is bound by reading its weights.
//
// The weights are the tall side of the product: a block takes 128 of their rows, and the blocks of a cluster share the
// depth and then add up their sums. A block starts before the kernel that makes its input has finished, and fetches
// weights meanwhile, so memory stays busy between one GEMM and the next. Where the weights have too few rows to occupy
// the GPU, the input's rows are divided into bands as well.
//
// With block scales, each step of the depth is one strip, and is scaled before it joins the sums.

#include "backend/cuda/hopper/serving_epilogue.cuh"
#include "backend/cuda/hopper/tile_map.h"
#include "backend/cuda/hopper/wgmma.cuh"

namespace octavo::cuda {
namespace {

constexpr int kHalf = 64;  ///< rows of weights for each warp group
constexpr int kHalfBytes = kHalf * kSwizzleBytes;
constexpr int kMultipliers = 2 * kGroup;
constexpr int kMostStages = 12;
constexpr int kMostBandRows = 192;
constexpr int kMostStripRows = 128;         ///< in a band: a strip's own sums take as many registers again
constexpr int kMostLightRows = 32;          ///< up to which the products and their sums take next to no time
constexpr int kHalfOfMemory = 112 << 10;    ///< of a multiprocessor
constexpr int kSumsStride = 2 * kHalf + 4;  ///< which spreads a warp's stores over the banks

struct Problem {
  CUtensorMap inputs;
  CUtensorMap weights;
  ServingEpilogue epilogue;
  TileColumns columns;
  int steps;  ///< of kSwizzleBytes, in the whole depth
  int split;  ///< blocks in a cluster
  int stages;
};

struct alignas(16) Barriers {
  Barrier loaded[kMostStages];
  Barrier used[kMostStages];
};

__host__ __device__ constexpr int stage_bytes(int rows) { return 2 * kHalfBytes + rows * kSwizzleBytes; }

/// A block's share of the work and its memory.
template <DType kType, int kRows, bool kStrips>
class Block {
 public:
  __device__ Block(const Problem& problem, uint8_t* memory)
      : problem_(problem),
        memory_(memory),
        barriers_(*reinterpret_cast<Barriers*>(stage(problem.stages))),
        tile_(blockIdx.x / problem.split),
        rank_(blockIdx.x % problem.split),
        first_(problem.steps * rank_ / problem.split),
        steps_(problem.steps * (rank_ + 1) / problem.split - first_) {}

  /// By one thread.
  __device__ void start() const {
    prefetch_map(problem_.weights);
    prefetch_map(problem_.inputs);
    for (int slot = 0; slot < problem_.stages; ++slot) {
      barriers_.loaded[slot].start(1);
      barriers_.used[slot].start(kMultipliers / kWarp);
    }
  }

  /// By one thread.
  __device__ void load() const {
    const int first_round = min(problem_.stages, steps_);
    for (int step = 0; step < first_round; ++step) load_weights(step, step);
    wait_for_earlier_kernel();
    for (int step = 0; step < first_round; ++step) load_inputs(step, step);
    for (int step = first_round, slot = 0, round = 0; step < steps_; ++step, advance(slot, round)) {
      barriers_.used[slot].wait(round);
      load_weights(step, slot);
      load_inputs(step, slot);
    }
    let_next_kernel_start();  // any sooner, and its fetches would only compete with these
  }

  /// Leaves the block's sums where the stages were, as [row, column].
  __device__ void multiply() const {
    float sums[kRows / 2] = {};
    float square_scales[2] = {0, kStrips ? square_scale(lane()) : 0};  // a lane's, among these 32 steps and the next
#pragma unroll 1
    for (int step = 0, slot = 0, round = 0; step < steps_; ++step, advance(slot, round)) {
      if (kStrips && step % kWarp == 0) {
        square_scales[0] = square_scales[1];
        square_scales[1] = square_scale(step + kWarp + lane());
      }
      barriers_.loaded[slot].wait(round);
      if constexpr (kStrips) {
        add_strip(sums, slot, __shfl_sync(kAllLanes, square_scales[0], step));
      } else {
        add_step(sums, slot);
      }
      barriers_.used[slot].arrive_as_warp();
    }
    asm volatile("bar.sync 1, %0;" ::"n"(kMultipliers) : "memory");
    float* own = sum_at(lane() % 4 * 2, threadIdx.x / kWarp * 16 + lane() / 4);
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) own[(i / 4 * 8 + i % 2) * kSumsStride + i / 2 % 2 * 8] = sums[i];
  }

  __device__ void place(PackPair& pair) const {
    pair.place(problem_.epilogue, problem_.columns, kHalf, tile_, threadIdx.x % kPairs);
  }

  __device__ int first_row() const { return top() + threadIdx.x / kPairs * problem_.split + rank_; }

  /// Once the whole cluster has its sums.
  __device__ void finish(const PackPair& pair, PackPair::Row loaded) const {
    const int stride = kMultipliers / kPairs * problem_.split;
    const int end = min(top() + kRows, static_cast<int>(problem_.epilogue.gemm.out.rows));
#pragma unroll 1
    for (int row = first_row(); row < end; row += stride) {
      const PackPair::Row next = row + stride < end ? pair.load(problem_.epilogue, row + stride) : loaded;
      Pack sums[2] = {};
#pragma unroll 2
      for (int block = 0; block < problem_.split; ++block) {
#pragma unroll
        for (int i = 0; i < 2 * kPack; i += 4) {
          const float* own = sum_at(row - top(), pair.col_in_tile(i / kPack) + i % kPack);
          const float4 four = problem_.split == 1 ? *reinterpret_cast<const float4*>(own) : load_from_block(own, block);
          float* to = &sums[i / kPack][i % kPack];
          to[0] += four.x, to[1] += four.y, to[2] += four.z, to[3] += four.w;
        }
      }
      pair.finish(problem_.epilogue, row, loaded, sums);
      loaded = next;
    }
  }

 private:
  static constexpr int kPairs = kHalf / kPack;

  __device__ static int top() { return static_cast<int>(blockIdx.y) * kRows; }
  __device__ uint8_t* stage(int slot) const { return memory_ + slot * stage_bytes(kRows); }
  __device__ float* sum_at(int row, int col) const {
    return reinterpret_cast<float*>(memory_) + row * kSumsStride + col;
  }
  __device__ int col_of(int step) const { return (first_ + step) * kSwizzleBytes / (kType == DType::bf16 ? 2 : 1); }
  __device__ int weight_row(int half) const {
    return tile_ * problem_.columns.step + half * problem_.columns.second_half;
  }

  __device__ float* strip_scales(int slot) const { return reinterpret_cast<float*>(&barriers_ + 1) + slot * kRows; }
  __device__ int strip_scale_bytes() const {
    return kStrips ? min(kRows, static_cast<int>(problem_.epilogue.gemm.a.scales.cols) - top()) * sizeof(float) : 0;
  }

  /// Of this warp group's weights.
  __device__ float square_scale(int step) const {
    const Tensor& scales = problem_.epilogue.gemm.b.scales;
    const int down = weight_row(warp_group()) / kBlockSize;
    return step < steps_ && down < scales.rows ? __ldg(address<float>(scales, down, first_ + step)) : 0.0F;
  }

  __device__ void add_step(float (&sums)[kRows / 2], int slot) const {
    const Operand weights = Operand::at(stage(slot) + warp_group() * kHalfBytes);
    const Operand inputs = Operand::at(stage(slot) + 2 * kHalfBytes);
    pin(sums);
    begin_products();
#pragma unroll
    for (int byte = 0; byte < kSwizzleBytes; byte += 32)
      add_product<kType>(sums, weights.plus(byte), inputs.plus(byte));
    commit_products();
    wait_for_products<0>();
    pin(sums);
  }

  __device__ void add_strip(float (&sums)[kRows / 2], int slot, float of_square) const {
    float strip[kRows / 2] = {};
    add_step(strip, slot);
#pragma unroll
    for (int eight = 0; eight < kRows / 8; ++eight) {
      const float2 two = *reinterpret_cast<const float2*>(strip_scales(slot) + 8 * eight + lane() % 4 * 2);
#pragma unroll
      for (int i = 4 * eight; i < 4 * eight + 4; ++i)
        sums[i] = fmaf(strip[i], of_square * (i % 2 == 0 ? two.x : two.y), sums[i]);
    }
  }

  __device__ void advance(int& slot, int& round) const {
    if (++slot < problem_.stages) return;
    slot = 0;
    ++round;
  }

  __device__ void load_weights(int step, int slot) const {
    barriers_.loaded[slot].expect(stage_bytes(kRows) + strip_scale_bytes());
    for (int half = 0; half < 2; ++half) {
      load_tile_once(stage(slot) + half * kHalfBytes, problem_.weights, weight_row(half), col_of(step),
                     barriers_.loaded[slot]);
    }
  }

  __device__ void load_inputs(int step, int slot) const {
    load_tile(stage(slot) + 2 * kHalfBytes, problem_.inputs, top(), col_of(step), barriers_.loaded[slot]);
    if constexpr (kStrips) {
      load_bytes(strip_scales(slot), address<float>(problem_.epilogue.gemm.a.scales, first_ + step, top()),
                 strip_scale_bytes(), barriers_.loaded[slot]);
    }
  }

  const Problem& problem_;
  uint8_t* memory_;
  Barriers& barriers_;
  int tile_;
  int rank_;
  int first_;
  int steps_;
};

/// Whether a multiprocessor has the registers for two blocks.
constexpr bool fits_twice(int rows, bool strips) { return rows <= (strips ? 64 : 128); }

template <DType kType, int kRows, bool kStrips = false>
__global__ void __launch_bounds__(kMultipliers + kWarp, fits_twice(kRows, kStrips) ? 2 : 1)
    multiply_few_rows(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  const Block<kType, kRows, kStrips> block(problem, swizzled_memory);
  if (threadIdx.x == kMultipliers) block.start();
  __syncthreads();
  const auto share_sums = [&] { problem.split > 1 ? share_with_cluster() : static_cast<void>(__barrier_sync(0)); };
  if (warp_group() == 2) {
    if (is_elected()) block.load();
    __syncwarp();
    share_sums();
  } else {
    // With many sums, there are no registers to hold these meanwhile.
    constexpr bool kLoadsFirst = kRows <= kMostLightRows;
    PackPair pair(problem.epilogue.kind);
    if (!kLoadsFirst) block.multiply();
    block.place(pair);
    wait_for_earlier_kernel();
    const PackPair::Row loaded = pair.load(problem.epilogue, block.first_row());
    if (kLoadsFirst) block.multiply();
    share_sums();
    block.finish(pair, loaded);
  }
  if (problem.split > 1) meet_cluster();  // the others may still be reading
}

/// How many blocks share the depth. Their cluster's exchange costs more, the more rows it has.
int split_for(int rows, int tiles, int bands, int steps, const GpuTraits& gpu) {
  if (rows > kMostLightRows) {
    const int blocks = bands > 1 ? gpu.multiprocessors : gpu.multiprocessors * 3 / 4;
    return std::clamp(std::min(blocks / (tiles * bands), steps / 16), 1, 4);
  }
  int split = 1;
  while (split < 8 && 2 * split * tiles <= gpu.multiprocessors * 3 / 2 && steps >= 8 * split) split *= 2;
  return split;
}

template <int kRows>
void launch_for(const ServingEpilogue& epilogue, const Queue& queue) {
  const Gemm& op = epilogue.gemm;
  const TileColumns columns = epilogue.columns(kHalf);
  const auto bands = static_cast<int>(ceil_div(op.out.rows, kRows));
  const auto steps = static_cast<int>(ceil_div(op.b.values.row_bytes(), kSwizzleBytes));
  const int split = split_for(kRows, columns.tiles, bands, steps, queue.gpu);
  // With half of the memory, a block leaves room for another, or for the next kernel's.
  const bool strips = op.a.blocks == Blocks::strips;
  const bool shares =
      kRows <= kMostLightRows || (fits_twice(kRows, strips) && columns.tiles > queue.gpu.multiprocessors);
  const int bytes = stage_bytes(kRows) + (strips ? kRows * int{sizeof(float)} : 0);
  const int stages = std::min(kMostStages, (shares ? 1 : 2) * kHalfOfMemory / bytes);
  auto kernel =
      op.a.values.dtype == DType::bf16 ? multiply_few_rows<DType::bf16, kRows> : multiply_few_rows<DType::e4m3, kRows>;
  if constexpr (kRows <= kMostStripRows) {
    if (strips) kernel = multiply_few_rows<DType::e4m3, kRows, true>;
  }
  static_assert(kRows * kSumsStride * sizeof(float) <= 3 * stage_bytes(kRows), "the fewest stages hold the sums");
  launch_as(
      queue,
      {.blocks = {static_cast<unsigned>(columns.tiles * split), static_cast<unsigned>(bands)},
       .threads = kMultipliers + kWarp,
       .shared_bytes = stages * bytes + sizeof(Barriers),
       .cluster = static_cast<unsigned>(split),
       .follows = true},
      kernel,
      Problem{tile_map(op.a.values, kRows), tile_map(op.b.values, kHalf), epilogue, columns, steps, split, stages});
}

/// None where cuBLASLt is quicker.
int bands_for(const ServingEpilogue& epilogue, const GpuTraits& gpu) {
  const Gemm& op = epilogue.gemm;
  const int64_t rows = op.out.rows;
  const bool strips = op.a.blocks == Blocks::strips;
  if (strips && epilogue.columns(kHalf).second_half % kHalf != 0) return 0;  // a half must lie within one square
  if (rows <= 64) return 1;
  const int most = strips ? kMostStripRows : kMostBandRows;
  if (op.out.dtype != DType::bf16) return 0;
  const int room = gpu.multiprocessors / epilogue.columns(kHalf).tiles;
  if (room < 2) return rows <= most ? 1 : 0;
  if (!is_fp8(op.a.values.dtype)) return 0;
  if (rows <= 2 * most) return rows <= 96 ? 1 : 2;
  return room >= 4 && rows > 512 && rows <= 4 * most ? 4 : 0;
}

}  // namespace

bool try_thin_gemm(const ServingEpilogue& epilogue, const Queue& queue) {
  const int bands = bands_for(epilogue, queue.gpu);
  if (bands == 0) return false;
  const int64_t rows = ceil_div(epilogue.gemm.out.rows, bands);
  const auto launch = rows <= 16    ? launch_for<16>
                      : rows <= 32  ? launch_for<32>
                      : rows <= 64  ? launch_for<64>
                      : rows <= 96  ? launch_for<96>
                      : rows <= 128 ? launch_for<128>
                      : rows <= 160 ? launch_for<160>
                                    : launch_for<kMostBandRows>;
  launch(epilogue, queue);
  return true;
}

}  // namespace octavo::cuda
