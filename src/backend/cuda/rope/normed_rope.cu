// NormedRope and its gradient for any head. Neighbouring lanes take one head of one token, and each holds a pack of its
// pairs.

#include "backend/cuda/launch.cuh"
#include "backend/cuda/producers/targets.h"
#include "backend/cuda/rope/turn_back.h"
#include "backend/cuda/rotation.cuh"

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

  __device__ Pairs gain(int head) const {
    return load(head < op_.query_heads ? op_.weights.gain : op_.key_gain, 0, 0)
        .with({}, [&](float stored, float /*none*/) { return stored + op_.weights.gain_offset; });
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
    return sum_of_neighbours<kLargestHeadSize / (2 * kPack)>(total, count_) / static_cast<float>(2 * half_);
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
  x = x.times(lanes.inverse_deviation(x)).times(lanes.gain(own.head));
  if (own.is_real) lanes.store(op.turns_first ? x : x.turned(angles, 1), op.out, own.row, own.head);
}

/// Writes the gradient of x to `x_grad`, and each column's term of its gain's gradient to `gain_terms`.
__global__ void turn_back_and_project(const __grid_constant__ NormedRopeBackward op, int lane_count,
                                      const Tensor x_grad, const Tensor gain_terms) {
  const NormedRope& forward = op.forward;
  const HeadLanes<General> lanes(forward, lane_count);
  const HeadOfRow own(forward, blockIdx.x * (kThreads / lane_count) + threadIdx.x / lane_count);
  Pairs x = lanes.load(forward.x, own.row, own.head);
  Pairs grad = lanes.load(op.grad, own.row, own.head);
  const Pairs angles = lanes.angles(own.row);
  if (forward.turns_first) {
    x = x.turned(angles, 1);
  } else {
    grad = grad.turned(angles, -1);
  }
  const float inverse = lanes.inverse_deviation(x);
  x = x.times(inverse);
  if (own.is_real) lanes.store(grad.times(x), gain_terms, own.row, own.head);
  grad = grad.times(lanes.gain(own.head));
  grad = grad.plus(x, -lanes.mean_product(grad, x)).times(inverse);
  if (own.is_real) lanes.store(forward.turns_first ? grad.turned(angles, -1) : grad, x_grad, own.row, own.head);
}

int lanes_for(const NormedRope& op) {
  int count = 1;
  while (2 * kPack * count < op.rotation.head_size()) count *= 2;
  return count;
}

unsigned blocks_for_heads(const NormedRope& op) { return blocks_for(op.x.rows * op.rotation.heads * lanes_for(op)); }

}  // namespace

void execute(const NormedRope& op, const Queue& queue) {
  const bool fast = turns_whole_packs(op.rotation, op.x) && Fast::suits({op.out, op.weights.gain, op.key_gain});
  launch_as(queue, {.blocks = blocks_for_heads(op), .follows = true},
            fast ? normalize_and_turn<Fast> : normalize_and_turn<General>, op, lanes_for(op));
}

void execute(const NormedRopeBackward& op, const Queue& queue) {
  if (try_to_turn_back(op, queue)) return;
  const NormedRope& forward = op.forward;
  const int64_t turned = forward.rotation.cols();
  const Tensor x_grad = queue.scratch.matrix(DType::f32, op.grad.rows, op.grad.cols);
  const Tensor gain_terms = queue.scratch.matrix(DType::f32, op.grad.rows, turned);
  launch(queue, turn_back_and_project, blocks_for_heads(forward), op, lanes_for(forward), x_grad, gain_terms);
  if (const int64_t rest = op.grad.cols - turned; rest > 0)
    execute(Cast{op.grad.slice_cols(turned, rest), {x_grad.slice_cols(turned, rest)}}, queue);
  execute(Cast{x_grad, op.out, op.live_rows}, queue);
  const Tensor sums = queue.scratch.vector(DType::f32, turned);
  execute(Fill{sums}, queue);
  execute(Cast{gain_terms, {.column_sums = sums}, op.live_rows}, queue);
  const int64_t size = forward.rotation.head_size();
  const Tensor by_head = Tensor::dense(sums.data, DType::f32, forward.rotation.heads, size);
  const Target gains[] = {{.column_sums = op.gain_grads[0], .tile_sums = by_head.slice_rows(0, forward.query_heads)},
                          {.column_sums = op.gain_grads[1],
                           .tile_sums = by_head.slice_rows(forward.query_heads, by_head.rows - forward.query_heads)}};
  finish_targets(gains, queue);
}

}  // namespace octavo::cuda
