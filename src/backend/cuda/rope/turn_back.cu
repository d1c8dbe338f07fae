// A row's angles are as many bytes as two of its heads. So a block stays for many heads of the same rows, with the
// angles in registers. A thread takes a pack and its partner in each of four rows, and has those of the next heads on
// their way to shared memory.

#include <cuda_pipeline_primitives.h>

#include "backend/cuda/gain_sums.cuh"
#include "backend/cuda/producers/tensor_sink.cuh"
#include "backend/cuda/rope/turn_back.h"
#include "backend/cuda/rotation.cuh"

namespace octavo::cuda {
namespace {

struct Problem {
  NormedRopeBackward op;
  Target out;
  GainSums gain_sums[2];  ///< of the queries and of the keys
  int heads;              ///< the values' too
  int tiles;
};

/// A tile is one head of as many rows as the block's threads take.
template <int kSize, bool kNorms>
class Turner {
 public:
  static constexpr int kHalf = kSize / 2;
  static constexpr int kLanes = kHalf / kPack;
  static constexpr int kQuads = kThreads / kLanes;
  static constexpr int kRows = kQuads * kQuad;
  static constexpr int kStages = kNorms ? 3 : 4;

  struct Shared {
    uint4 stages[kStages][kNorms ? 2 : 1][kQuad][2][kThreads];  ///< of the gradient, and of x
    union {
      alignas(16) uint32_t columns[2][kSize][kQuads];  ///< the transposed codes of two tiles in turn
      float gain_sums[2 * 2 * kPack][kThreads];
    };
  };

  __device__ Turner(const Problem& problem, Shared& shared)
      : in_(problem), op_(problem.op.forward), shared_(shared), rows_(static_cast<int>(problem.op.grad.rows)) {}

  __device__ void run() {
    const int first = static_cast<int>(int64_t{in_.tiles} * blockIdx.x / gridDim.x);
    const int end = static_cast<int>(int64_t{in_.tiles} * (blockIdx.x + 1) / gridDim.x);
    for (int tile = first; tile < first + kStages - 1; ++tile) fetch(tile, end);
    const Scale scale = in_.out.scale != nullptr ? *in_.out.scale : Scale{};
    const int live = in_.op.live_rows != nullptr ? min(rows_, *in_.op.live_rows) : rows_;
#pragma unroll 1
    for (int tile = first; tile < end; ++tile) {
      const int head = tile % in_.heads;
      const int top = tile / in_.heads * kRows;
      fetch(tile + kStages - 1, end);
      if (tile == first || head == 0) load_angles(top);
      if (kNorms && (tile == first || head == 0 || head == op_.query_heads))
        change_gain(head < op_.query_heads ? 0 : 1);
      __pipeline_wait_prior(kStages - 1);
      uint2 codes[2][kQuad];
#pragma unroll
      for (int r = 0; r < kQuad; ++r) {
        const int row = top + quad() * kQuad + r;
        Pack grad[2];
        read(tile, 0, r, row < live, grad);
        if (head < op_.rotation.heads) turn_back(tile, r, row < live, grad);
#pragma unroll
        for (int side = 0; side < 2; ++side)
          codes[side][r] = write(grad[side], row, head * kSize + side * kHalf + col(), scale.multiplier);
      }
      if (in_.out.fp8_transposed.data != nullptr) write_transposed(codes, shared_.columns[tile % 2], top, head);
    }
    if (in_.out.record_amax) record_amax(amax_, scale.amax, in_.out.scale);
    if (kNorms) write_gain_sums();
  }

 private:
  __device__ static int quad() { return threadIdx.x / kLanes; }
  __device__ static int col() { return threadIdx.x % kLanes * kPack; }
  __device__ int own_row(int top, int r) const { return min(top + quad() * kQuad + r, rows_ - 1); }

  __device__ void fetch(int tile, int end) {
    const int head = tile % in_.heads;
#pragma unroll
    for (int input = 0; input < (kNorms ? 2 : 1); ++input) {
      if (tile >= end || (input == 1 && head >= op_.rotation.heads)) break;
#pragma unroll
      for (int n = 0; n < 2 * kQuad; ++n) {
        const uint16_t* source = address<uint16_t>(input == 0 ? in_.op.grad : op_.x,
                                                   own_row(tile / in_.heads * kRows, n / 2), head * kSize + col());
        __pipeline_memcpy_async(&shared_.stages[tile % kStages][input][n / 2][n % 2][threadIdx.x],
                                source + n % 2 * kHalf, sizeof(uint4));
      }
    }
    __pipeline_commit();
  }

  __device__ void read(int tile, int input, int r, bool is_live, Pack (&pair)[2]) const {
#pragma unroll
    for (int side = 0; side < 2; ++side)
      pair[side] = Fast::unpack(is_live ? shared_.stages[tile % kStages][input][r][side][threadIdx.x] : uint4{});
  }

  __device__ void load_angles(int top) {
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
      const int32_t position = element<int32_t>(op_.rotation.positions, own_row(top, r));
      angles_[r] = Angles::load(address<float>(op_.rotation.table, position, col()), kHalf);
    }
  }

  /// The sums of the gain in use stay in `sums_[0]`.
  __device__ void change_gain(int which) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      gains_[side] = Fast::unpack(Fast::load(which == 0 ? op_.weights.gain : op_.key_gain, 0, side * kHalf + col()));
      for (float& gain : gains_[side].values) gain += op_.weights.gain_offset;
      if (which == gain_) continue;
      const Pack other = sums_[1][side];
      sums_[1][side] = sums_[0][side];
      sums_[0][side] = other;
    }
    gain_ = which;
  }

  __device__ void turn_back(int tile, int r, bool is_live, Pack (&grad)[2]) {
    const bool turns_first = kNorms && op_.turns_first;
    if (!turns_first) angles_[r].turn(grad[1], grad[0]);  // which turns the other way
    if constexpr (kNorms) {
      Pack x[2];
      read(tile, 1, r, is_live, x);
      if (turns_first) angles_[r].turn(x[0], x[1]);
      project(x, grad);
      if (turns_first) angles_[r].turn(grad[1], grad[0]);
    }
  }

  /// From the gradient of the norm's output to that of x.
  __device__ void project(const Pack (&x)[2], Pack (&grad)[2]) {
    Pack terms[2];
    float squares[2] = {};
    float alongs[2] = {};
#pragma unroll
    for (int n = 0; n < 2 * kPack; ++n) {
      const int side = n % 2;
      const int i = n / 2;
      terms[side][i] = grad[side][i] * x[side][i];
      squares[side] = fmaf(x[side][i], x[side][i], squares[side]);
      alongs[side] = fmaf(terms[side][i], gains_[side][i], alongs[side]);
    }
    const float inverse =
        rsqrtf(sum_of_neighbours<kLanes>(squares[0] + squares[1], kLanes) / kSize + op_.weights.epsilon);
    const float along = sum_of_neighbours<kLanes>(alongs[0] + alongs[1], kLanes) / kSize * inverse * inverse;
#pragma unroll
    for (int n = 0; n < 2 * kPack; ++n) {
      const int side = n % 2;
      const int i = n / 2;
      sums_[0][side][i] = fmaf(terms[side][i], inverse, sums_[0][side][i]);
      grad[side][i] = fmaf(grad[side][i], gains_[side][i], x[side][i] * -along) * inverse;
    }
  }

  __device__ uint2 write(const Pack& values, int row, int at, float multiplier) {
    const Target& out = in_.out;
    if (row < out.plain.rows) *reinterpret_cast<uint4*>(address<uint16_t>(out.plain, row, at)) = Fast::pack(values);
#pragma unroll
    for (int i = 0; i < kPack; ++i) amax_ = sticky_max(amax_, fabsf(values[i]));
    const Pack scaled = scaled_for_cast(values, multiplier);
    const uint2 codes = out.format == DType::e5m2 ? encode<__NV_E5M2>(scaled, 1) : encode<__NV_E4M3>(scaled, 1);
    if (row < out.fp8.rows) *reinterpret_cast<uint2*>(address<uint8_t>(out.fp8, row, at)) = codes;
    return codes;
  }

  /// Spreads a warp's columns over the banks, and keeps four words together.
  __device__ static int swizzle(int column) { return column % kHalf / kPack * max(4, kWarp / kLanes) % kQuads; }

  __device__ void write_transposed(const uint2 (&codes)[2][kQuad], uint32_t (&columns)[kSize][kQuads], int top,
                                   int head) {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const auto word = [&](int r) { return n % 2 == 0 ? codes[n / 2][r].x : codes[n / 2][r].y; };
      const uint4 words = transpose_bytes(word(0), word(1), word(2), word(3));
      uint32_t* first = &columns[n / 2 * kHalf + col() + n % 2 * 4][quad() ^ swizzle(col())];
      first[0] = words.x;
      first[kQuads] = words.y;
      first[2 * kQuads] = words.z;
      first[3 * kQuads] = words.w;
    }
    __syncthreads();
    const Tensor& out = in_.out.fp8_transposed;
    const int first_quad = threadIdx.x % (kQuads / 4) * 4;
    if (top + first_quad * kQuad >= out.cols) return;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int column = (n * kThreads + threadIdx.x) / (kQuads / 4);
      *reinterpret_cast<uint4*>(address<uint8_t>(out, head * kSize + column, top + first_quad * kQuad)) =
          reinterpret_cast<const uint4&>(columns[column][first_quad ^ swizzle(column)]);
    }
  }

  __device__ void write_gain_sums() {
    __syncthreads();
#pragma unroll
    for (int n = 0; n < 2 * 2 * kPack; ++n)
      shared_.gain_sums[n ^ gain_ * 2 * kPack][threadIdx.x] = sums_[n / (2 * kPack)][n / kPack % 2][n % kPack];
    __syncthreads();
    for (int column = threadIdx.x; column < 2 * kSize; column += kThreads) {
      const float* terms = shared_.gain_sums[column / kHalf * kPack + column % kPack];
      float total = 0;
      for (int thread = column % kHalf / kPack; thread < kThreads; thread += kLanes) total += terms[thread];
      in_.gain_sums[column / kSize].add(blockIdx.x, column % kSize, total);
    }
  }

  const Problem& in_;
  const NormedRope& op_;
  Shared& shared_;
  int rows_;
  Angles angles_[kQuad];
  int gain_ = 0;
  Pack gains_[2];
  Pack sums_[2][2] = {};
  float amax_ = 0;
};

template <int kSize, bool kNorms>
__global__ void __launch_bounds__(kThreads, 1) turn_back(const __grid_constant__ Problem problem) {
  extern __shared__ uint4 shared_memory[];
  using Kernel = Turner<kSize, kNorms>;
  Kernel(problem, *reinterpret_cast<typename Kernel::Shared*>(shared_memory)).run();
}

template <int kSize, bool kNorms>
void launch_turner(const NormedRopeBackward& op, const Queue& queue) {
  using Kernel = Turner<kSize, kNorms>;
  const auto heads = static_cast<int>(op.grad.cols / kSize);
  Problem problem{op,
                  Target::of(op.out, 0, op.grad.cols),
                  {},
                  heads,
                  heads * static_cast<int>(ceil_div(op.grad.rows, Kernel::kRows))};
  const int blocks = std::min(problem.tiles, queue.gpu.multiprocessors);
  for (int n = 0; n < 2; ++n) problem.gain_sums[n] = GainSums::of(op.gain_grads.at(n), blocks, queue);
  launch_as(queue, {.blocks = blocks, .shared_bytes = sizeof(typename Kernel::Shared)}, turn_back<kSize, kNorms>,
            problem);
  for (const GainSums& sums : problem.gain_sums) sums.finish(queue);
}

bool has_one_scale(const Layouts& out) { return out.blocks == Blocks::none && !out.column_sums; }

template <bool kNorms>
bool try_sizes(const NormedRopeBackward& op, const Queue& queue) {
  const Rotation& rotation = op.forward.rotation;
  const int64_t size = rotation.head_size();
  if (!queue.gpu.hopper || (size != 64 && size != 128 && size != 256) || rotation.unturned > 0 ||
      op.grad.cols % size != 0 || !turns_whole_packs(rotation, op.grad) || op.grad.rows > INT32_MAX / 1024 ||
      !Fast::suits({op.forward.x, op.forward.weights.gain, op.forward.key_gain, op.out.plain})) {
    return false;
  }
  const auto launch = size == 64    ? launch_turner<64, kNorms>
                      : size == 128 ? launch_turner<128, kNorms>
                                    : launch_turner<256, kNorms>;
  if (has_one_scale(op.out)) {
    launch(op, queue);
    return true;
  }
  NormedRopeBackward plain = op;
  plain.out = {op.out.plain ? op.out.plain : queue.scratch.matrix(DType::bf16, op.grad.rows, op.grad.cols)};
  launch(plain, queue);
  execute(Cast{plain.out.plain, op.out.without_plain(), op.live_rows}, queue);
  return true;
}

}  // namespace

bool try_to_turn_back(const RopeBackward& op, const Queue& queue) {
  return has_one_scale(op.out) && try_sizes<false>({{op.rotation}, op.grad, {}, op.out, op.live_rows}, queue);
}

bool try_to_turn_back(const NormedRopeBackward& op, const Queue& queue) { return try_sizes<true>(op, queue); }

}  // namespace octavo::cuda
