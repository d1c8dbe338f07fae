#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"
#include "backend/cuda/vendor/cublas_lt.h"

namespace octavo::cuda {
namespace {

__global__ void add_bias(const Tensor out, const Tensor bias) {
  const int64_t row = blockIdx.x;
  for (int64_t col = threadIdx.x; col < out.cols; col += kThreads) {
    store_one(out, row, col, load_one(out, row, col) + load_one(bias, 0, col));
  }
}

}  // namespace

void execute(const Gemm& op, const Queue& queue) {
  if (!op.bias || op.bias.dtype != DType::f32 || op.a.values.dtype == DType::f32) {
    queue.cublas.run(op, queue.stream, queue.scratch);
    return;
  }
  // The FP8 kernels take no FP32 bias.
  Gemm unbiased = op;
  unbiased.bias = {};
  queue.cublas.run(unbiased, queue.stream, queue.scratch);
  launch(queue, add_bias, static_cast<unsigned>(op.out.rows), op.out, op.bias);
}

}  // namespace octavo::cuda
