#include "backend/cuda/log_sum.cuh"
#include "backend/cuda/producers/producer.cuh"

namespace octavo::cuda {
namespace {

/// A block for each row.
template <class Access>
__global__ void cross_entropy(const __grid_constant__ CrossEntropy op) {
  const int64_t row = blockIdx.x;
  LogSum sum;
#pragma unroll 4
  for (int col = threadIdx.x * kPack; col < op.logits.cols; col += kThreads * kPack) {
    sum.add(load_pack<Access>(op.logits, row, col, -INFINITY));
  }
  const float log_sum = sum.of_block();
  if (threadIdx.x != 0) return;
  element<float>(op.log_sums, row) = log_sum;
  element<float>(op.losses, row) = log_sum - load_one(op.logits, row, element<int32_t>(op.targets, row));
}

template <class Access>
struct BackwardFormula : SimpleFormula {
  struct Loaded {
    typename Access::Raw logits;
    float log_sum;
    float coefficient;
    int32_t target;
  };
  CrossEntropyBackward op;

  __device__ int32_t column(int64_t col) const { return static_cast<int32_t>(col); }

  __device__ Loaded load(int64_t row, int64_t col) const {
    return {Access::load(op.logits, row, col), element<float>(op.log_sums, row), element<float>(op.coefficients, row),
            element<int32_t>(op.targets, row)};
  }

  __device__ void compute(const Loaded& loaded, int32_t col, Pack (&out)[1]) const {
    const Pack logits = Access::unpack(loaded.logits);
    for (int i = 0; i < kPack; ++i) {
      const float probability = __expf(logits[i] - loaded.log_sum);
      out[0][i] = (col + i == loaded.target ? probability - 1.0F : probability) * loaded.coefficient;
    }
    if (op.cap == 0) return;
    for (int i = 0; i < kPack; ++i) out[0][i] *= soft_cap_slope(logits[i], op.cap);
  }
};

template <class Access>
__global__ void cap_rows(const __grid_constant__ SoftCap op) {
  const int64_t col = (int64_t{blockIdx.y} * kThreads + threadIdx.x) * kPack;
  if (col >= op.x.cols) return;
  Pack values = Access::unpack(Access::load(op.x, blockIdx.x, col));
  for (float& value : values.values) value = soft_capped(value, op.cap);
  Access::store(op.x, blockIdx.x, col, values);
}

__global__ void merge_losses(const __grid_constant__ MergeLosses op) {
  if (global_thread() < op.shares.cols) merge_loss(op, global_thread());
}

template <class Access>
__global__ void partial_dots(const __grid_constant__ Dot op, float* partials) {
  const bool squares = op.a.data == op.b.data;
  float total = 0;
#pragma unroll 4
  for (int64_t col = global_thread() * kPack; col < op.a.cols; col += int64_t{gridDim.x} * kThreads * kPack) {
    const Pack a = load_pack<Access>(op.a, 0, col);
    const Pack b = squares ? a : load_pack<Access>(op.b, 0, col);
    for (int i = 0; i < kPack; ++i) total += a[i] * b[i];
  }
  total = block_sum(total);
  if (threadIdx.x == 0) partials[blockIdx.x] = total;
}

__global__ void add_partials(const float* partials, unsigned count, float* total) {
  float sum = 0;
  for (unsigned i = threadIdx.x; i < count; i += kThreads) sum += partials[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) *total += sum;
}

}  // namespace

void execute(const SoftCap& op, const Queue& queue) {
  launch(queue, Fast::suits({op.x}) ? cap_rows<Fast> : cap_rows<General>,
         {static_cast<unsigned>(op.x.rows), blocks_for(op.x.cols, kThreads * kPack)}, op);
}

void execute(const CrossEntropy& op, const Queue& queue) {
  launch(queue, Fast::suits({op.logits}) ? cross_entropy<Fast> : cross_entropy<General>,
         static_cast<unsigned>(op.logits.rows), op);
}

void execute(const CrossEntropyBackward& op, const Queue& queue) {
  produce<BackwardFormula>(queue, op, Fast::suits({op.logits}), {Target::of(op.out, 0, op.logits.cols)},
                           {op.logits.rows, op.logits.cols, op.live_rows});
}

void execute(const CrossEntropyWithGrad& op, const Queue& queue) {
  const Tensor& log_sums = op.factors;
  execute(CrossEntropy{op.logits, op.targets, op.losses, log_sums}, queue);
  execute(CrossEntropyBackward{op.logits, op.targets, log_sums, op.coefficients, {op.logits}}, queue);
  execute(Fill{op.factors, 1}, queue);
}

void execute(const MergeLosses& op, const Queue& queue) { launch(queue, merge_losses, blocks_for(op.shares.cols), op); }

void execute(const Dot& op, const Queue& queue) {
  const unsigned blocks = std::min(blocks_for(op.a.cols, kThreads * kPack), 4096U);
  auto* partials = queue.scratch.vector(DType::f32, blocks).as<float>();
  launch(queue, Fast::suits({op.a, op.b}) ? partial_dots<Fast> : partial_dots<General>, blocks, op, partials);
  launch(queue, add_partials, 1, partials, blocks, op.total);
}

}  // namespace octavo::cuda
