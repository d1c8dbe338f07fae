// Neighbouring lanes take one head of one token, and each holds a pack of its pairs.

#include "backend/cuda/launch.cuh"
#include "backend/cuda/rotation.cuh"
#include "backend/cuda/targets.h"

namespace octavo::cuda {
namespace {

/// Zero past the head's end.
struct Pairs {
  Pack halves[2] = {};

  /// Of `make(own, other)` for each value.
  template <class Make>
  __device__ Pairs with(const Pairs& other, Make make) const {
    Pairs made;
#pragma unroll
    for (int i = 0; i < 2 * kPack; ++i)
      made.halves[i / kPack][i % kPack] = make(halves[i / kPack][i % kPack], other.halves[i / kPack][i % kPack]);
    return made;
  }

  __device__ Pairs times(const Pairs& other) const {
    return with(other, [](float a, float b) { return a * b; });
  }
  __device__ Pairs times(float factor) const {
    return with({}, [=](float a, float /*none*/) { return a * factor; });
  }
  __device__ Pairs plus(const Pairs& other, float factor) const {
    return with(other, [=](float a, float b) { return fmaf(factor, b, a); });
  }

  /// `angles` are the cosines and the sines. `direction` is 1 to turn, and −1 to turn back.
  __device__ Pairs turned(const Pairs& angles, float direction) const {
    Pairs out = *this;
    Angles{angles.halves[0], angles.times(direction).halves[1]}.turn(out.halves[0], out.halves[1]);
    return out;
  }
};

/// A lane's part of each head that it takes.
template <class Access>
class HeadLanes {
 public:
  /// So many take a head, which is a power of two.
  __device__ HeadLanes(const NormedRope& op, int count)
      : op_(op), count_(count), half_(static_cast<int>(op.rotation.table.cols) / 2), col_(lane() % count * kPack) {}

  __device__ Pairs load(const Tensor& tensor, int64_t row, int head) const {
    Pairs pairs;
#pragma unroll
    for (int n = 0; n < 2 && col_ < half_; ++n)
      pairs.halves[n] = Access::unpack(Access::load(half_of(tensor, head, n), row, col_));
    return pairs;
  }

  __device__ void store(const Pairs& pairs, const Tensor& tensor, int64_t row, int head) const {
#pragma unroll
    for (int n = 0; n < 2 && col_ < half_; ++n) Access::store(half_of(tensor, head, n), row, col_, pairs.halves[n]);
  }

  __device__ Pairs gain() const {
    return load(op_.weights.gain, 0, 0).with({}, [&](float stored, float /*none*/) {
      return stored + op_.weights.gain_offset;
    });
  }

  __device__ Pairs angles(int64_t row) const {
    const int32_t position = element<int32_t>(op_.rotation.positions, row);
    if constexpr (Access::kFast) {
      const Angles angles = Angles::load(address<float>(op_.rotation.table, position, col_ < half_ ? col_ : 0), half_);
      return {{angles.cosines, angles.sines}};
    } else {
      return load(op_.rotation.table, position, 0);
    }
  }

  /// Over the head. The whole warp must call it.
  __device__ float mean_product(const Pairs& a, const Pairs& b) const {
    float total = 0;
#pragma unroll
    for (int i = 0; i < 2 * kPack; ++i)
      total = fmaf(a.halves[i / kPack][i % kPack], b.halves[i / kPack][i % kPack], total);
    for (int distance = count_ / 2; distance > 0; distance /= 2) total += __shfl_xor_sync(kAllLanes, total, distance);
    return total / static_cast<float>(2 * half_);
  }

  __device__ float inverse_deviation(const Pairs& x) const {
    return 1.0F / sqrtf(mean_product(x, x) + op_.weights.epsilon);
  }

 private:
  __device__ Tensor half_of(Tensor tensor, int head, int n) const {
    const int bytes = Access::kFast || tensor.dtype == DType::bf16 ? 2 : 4;
    tensor.data = static_cast<uint8_t*>(tensor.data) + (2 * head + n) * half_ * bytes;
    tensor.cols = half_;
    return tensor;
  }

  const NormedRope& op_;
  int count_;
  int half_;
  int col_;
};

/// One head of one row. Lanes past the last repeat it, since their warp needs them.
struct HeadOfRow {
  __device__ HeadOfRow(const NormedRope& op, uint32_t index) {
    const auto heads = static_cast<uint32_t>(op.rotation.heads);
    is_real = index / heads < op.x.rows;
    row = is_real ? index / heads : op.x.rows - 1;
    head = static_cast<int>(index % heads);
  }

  bool is_real;
  int64_t row;
  int head;
};

template <class Access>
__global__ void normalize_and_turn(const __grid_constant__ NormedRope op, int lane_count) {
  const HeadLanes<Access> lanes(op, lane_count);
  const HeadOfRow own(op, blockIdx.x * (kThreads / lane_count) + threadIdx.x / lane_count);
  follow_earlier_kernel();
  Pairs x = lanes.load(op.x, own.row, own.head);
  const Pairs angles = lanes.angles(own.row);
  if (op.turns_first) x = x.turned(angles, 1);
  x = x.times(lanes.inverse_deviation(x)).times(lanes.gain());
  if (own.is_real) lanes.store(op.turns_first ? x : x.turned(angles, 1), op.out, own.row, own.head);
}

/// Each block takes many heads, and leaves its sum for the gain's gradient in its own row of `sums`.
template <class Access>
__global__ void __launch_bounds__(kThreads, Access::kFast ? 2 : 1)
    turn_back_and_project(const __grid_constant__ NormedRopeBackward op, int lane_count, const Tensor sums) {
  const NormedRope& forward = op.forward;
  const HeadLanes<Access> lanes(forward, lane_count);
  const uint32_t in_block = kThreads / lane_count;
  const Pairs gain = lanes.gain();
  Pairs gain_grad;
  for (uint32_t first = blockIdx.x * in_block; first < op.grad.rows * forward.rotation.heads;
       first += gridDim.x * in_block) {
    const HeadOfRow own(forward, first + threadIdx.x / lane_count);
    Pairs x = lanes.load(forward.x, own.row, own.head);
    Pairs grad = own.is_real ? lanes.load(op.grad, own.row, own.head) : Pairs{};
    const Pairs angles = lanes.angles(own.row);
    if (forward.turns_first) {
      x = x.turned(angles, 1);
    } else {
      grad = grad.turned(angles, -1);
    }
    const float inverse = lanes.inverse_deviation(x);
    x = x.times(inverse);
    gain_grad = gain_grad.plus(grad.times(x), 1);
    grad = grad.times(gain);
    grad = grad.plus(x, -lanes.mean_product(grad, x)).times(inverse);
    if (own.is_real) lanes.store(forward.turns_first ? grad.turned(angles, -1) : grad, op.grad, own.row, own.head);
  }

  __shared__ Pack held[2][kThreads];
  for (int n = 0; n < 2; ++n) held[n][threadIdx.x] = gain_grad.halves[n];
  __syncthreads();
  if (threadIdx.x >= sums.cols) return;
  const int half = static_cast<int>(sums.cols) / 2;
  const int within = threadIdx.x % half;
  float total = 0;
  for (int thread = within / kPack; thread < kThreads; thread += lane_count)
    total += held[threadIdx.x / half][thread][within % kPack];
  *address<float>(sums, blockIdx.x, threadIdx.x) = total;
}

int lanes_for(const NormedRope& op) {
  int count = 1;
  while (2 * kPack * count < op.rotation.head_size()) count *= 2;
  return count;
}

bool is_fast(const NormedRope& op, const Tensor& grad = {}) {
  return turns_whole_packs(op.rotation, op.x) && Fast::suits({op.out, op.weights.gain, grad});
}

unsigned blocks_for_heads(const NormedRope& op) { return blocks_for(op.x.rows * op.rotation.heads * lanes_for(op)); }

}  // namespace

void execute(const NormedRope& op, const Queue& queue) {
  launch_as(queue, {.blocks = blocks_for_heads(op), .follows = true},
            is_fast(op) ? normalize_and_turn<Fast> : normalize_and_turn<General>, op, lanes_for(op));
}

void execute(const NormedRopeBackward& op, const Queue& queue) {
  const NormedRope& forward = op.forward;
  const unsigned blocks = std::min(blocks_for_heads(forward), 2U * queue.gpu.multiprocessors);
  const Target target{.column_sums = op.gain_grad,
                      .tile_sums = queue.scratch.matrix(DType::f32, blocks, forward.rotation.head_size())};
  launch(queue, is_fast(forward, op.grad) ? turn_back_and_project<Fast> : turn_back_and_project<General>, blocks, op,
         lanes_for(forward), target.tile_sums);
  finish_targets({&target, 1}, queue);
}

}  // namespace octavo::cuda
