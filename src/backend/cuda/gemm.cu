#include "backend/cuda/access.cuh"
#include "backend/cuda/grid.cuh"
#include "backend/cuda/hopper/serving_gemm.h"
#include "backend/cuda/vendor/cublas_lt.h"

namespace octavo::cuda {
namespace {

__global__ void add_bias(const Tensor out, const Tensor bias) {
  const int64_t row = blockIdx.x;
  for (int64_t col = threadIdx.x; col < out.cols; col += kThreads) {
    store_one(out, row, col, load_one(out, row, col) + load_one(bias, 0, col));
  }
}

__global__ void apply_row_scales(const Tensor product, const __grid_constant__ Gemm op) {
  const int64_t row = blockIdx.x;
  const int64_t col = int64_t{block_y()} * kThreads + threadIdx.x;
  if (col >= op.out.cols) return;
  float value = load_one(product, row, col) * element<float>(op.a.scales, row) * element<float>(op.b.scales, col);
  if (op.addend.data != nullptr) value += load_one(op.addend, row, col);
  if (op.bias.data != nullptr) value += load_one(op.bias, 0, col);
  store_one(op.out, row, col, value);
}

/// For a GPU on which cuBLASLt cannot.
void run_and_scale_rows(const Gemm& op, const Queue& queue) {
  const Tensor product = queue.scratch.matrix(DType::f32, op.out.rows, op.out.cols);
  queue.cublas.run({.a = {op.a.values},
                    .b = {op.b.values},
                    .out = product,
                    .fast_accumulation = op.fast_accumulation,
                    .factor = op.factor},
                   queue.stream, queue.scratch);
  launch(queue, apply_row_scales, folded_grid(static_cast<unsigned>(op.out.rows), blocks_for(op.out.cols)), product,
         op);
}

void copy(const Tensor& from, const Tensor& to, const Queue& queue) {
  if (queue.scratch.dry()) return;
  check(cudaMemcpy2DAsync(to.data, to.stride_bytes(), from.data, from.stride_bytes(),
                          padded(from.cols) * size_of(from.dtype), from.rows, cudaMemcpyDeviceToDevice, queue.stream),
        "copy a tensor");
}

/// cuBLASLt takes the number of rows as the stride of the strips' scales, and `out` may have no room for more rows.
void run_with_padded_rows(const Gemm& op, const Queue& queue) {
  Gemm whole = op;
  whole.a.values.rows = padded(op.out.rows);
  whole.out = queue.scratch.matrix(op.out.dtype, whole.a.values.rows, op.out.cols);
  if (op.addend) {
    whole.addend = whole.out;
    copy(op.addend, whole.addend, queue);
  }
  execute(whole, queue);
  copy(whole.out.slice_rows(0, op.out.rows), op.out, queue);
}

}  // namespace

void execute(const Gemm& op, const Queue& queue) {
  if (op.low_rank) return execute_with_low_rank(op, queue);
  if (run_for_serving(op, queue)) return;
  if (op.a.blocks == Blocks::rows && !queue.gpu.row_scales) return run_and_scale_rows(op, queue);
  if (op.a.blocks != Blocks::none && op.out.rows % kPadding != 0) return run_with_padded_rows(op, queue);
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
