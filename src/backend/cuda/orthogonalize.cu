// Newton-Schulz on the Gram matrix, as ops/gram_iteration.h lays it out. FP16 has the three further bits that this
// needs, and fixed factors keep the values within its range.

#include <cuda_fp16.h>

#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"
#include "backend/cuda/vendor/cublas_lt.h"
#include "ops/gram_iteration.h"

namespace octavo::cuda {
namespace {

constexpr int kSide = GramBatch::kTile;
constexpr float kXFactor = 256;
constexpr float kGramFactor = 1024;

/// A row of blocks takes each matrix, and a warp one of its rows at a time.
struct Matrices {
  Tensor shape;
  void* data[GramBatch::kMostMatrices];

  __device__ Tensor own() const { return {data[blockIdx.y], shape.dtype, shape.rows, shape.cols, shape.stride}; }
};

template <class Visit>
__device__ void for_each_pack(int64_t rows, int64_t cols, Visit visit) {
  for (int64_t row = global_warp(); row < rows; row += gridDim.x * kWarps) {
#pragma unroll 4
    for (int64_t col = lane() * kPack; col < cols; col += kWarp * kPack) visit(row, col);
  }
}

struct alignas(16) HalfPack {
  __half2 pairs[kPack / 2];

  __device__ static HalfPack& at(const Tensor& stack, int64_t row, int64_t col) {
    return *reinterpret_cast<HalfPack*>(address<__half>(stack, blockIdx.y * (stack.rows / gridDim.y) + row, col));
  }
};

template <class Access>
__global__ void sum_squares(const __grid_constant__ Matrices matrices, float* by_block) {
  const Tensor matrix = matrices.own();
  float sum = 0;
  for_each_pack(matrix.rows, matrix.cols, [&](int64_t row, int64_t col) {
    const Pack values = load_pack<Access>(matrix, row, col);
    for (int i = 0; i < kPack; ++i) sum = fmaf(values[i], values[i], sum);
  });
  sum = block_sum(sum);
  if (threadIdx.x == 0) by_block[blockIdx.y * gridDim.x + blockIdx.x] = sum;
}

template <class Access>
__global__ void normalize(const __grid_constant__ Matrices matrices, const float* by_block, const Tensor x) {
  const Tensor matrix = matrices.own();
  const float squares = block_sum(threadIdx.x < gridDim.x ? by_block[blockIdx.y * gridDim.x + threadIdx.x] : 0);
  const float factor = kXFactor / fmaxf(sqrtf(squares), Orthogonalize::kLeastNorm);
  for_each_pack(x.rows / gridDim.y, x.cols, [&](int64_t row, int64_t col) {
    const Pack values = row < matrix.rows && col < matrix.cols ? load_pack<Access>(matrix, row, col) : Pack{};
    HalfPack halves;
    for (int i = 0; i < kPack / 2; ++i)
      halves.pairs[i] = __floats2half2_rn(values[2 * i] * factor, values[2 * i + 1] * factor);
    HalfPack::at(x, row, col) = halves;
  });
}

template <class Access>
__global__ void write_back(const __grid_constant__ Matrices matrices, const Tensor x, float factor) {
  const Tensor matrix = matrices.own();
  for_each_pack(matrix.rows, matrix.cols, [&](int64_t row, int64_t col) {
    const HalfPack halves = HalfPack::at(x, row, col);
    Pack values;
    for (int i = 0; i < kPack / 2; ++i) {
      values[2 * i] = __low2float(halves.pairs[i]) * factor;
      values[2 * i + 1] = __high2float(halves.pairs[i]) * factor;
    }
    Access::store(matrix, row, col, values);
  });
}

/// Copies each square's upper triangle to its lower one. With `shifted`, writes I + factor × the square there too.
__global__ void mirror(const Tensor squares, const Tensor shifted, float factor) {
  if (blockIdx.y > blockIdx.x) return;
  __shared__ __align__(4) __half tile[kSide][kSide + 2];
  const int64_t top = blockIdx.z * squares.cols;
  const int col = 2 * lane();
  const auto pair_at = [&](const Tensor& stack, int down, int across, int row) {
    return reinterpret_cast<__half2*>(address<__half>(stack, top + down * kSide + row, across * kSide + col));
  };
  const int warp = threadIdx.x / kWarp;
#pragma unroll
  for (int row = 0; row < kSide; row += kWarps)
    *reinterpret_cast<__half2*>(&tile[row + warp][col]) = *pair_at(squares, blockIdx.y, blockIdx.x, row + warp);
  __syncthreads();
  const bool is_diagonal = blockIdx.x == blockIdx.y;
  for (int row = warp; row < kSide; row += kWarps) {
    const auto below = [&](int own) { return is_diagonal && row < own ? tile[row][own] : tile[own][row]; };
    const auto shift = [&](__half2 pair) {
      return __floats2half2_rn(fmaf(__low2float(pair), factor, is_diagonal && row == col ? 1.0F : 0.0F),
                               fmaf(__high2float(pair), factor, is_diagonal && row == col + 1 ? 1.0F : 0.0F));
    };
    const __half2 lower = __halves2half2(below(col), below(col + 1));
    *pair_at(squares, blockIdx.x, blockIdx.y, row) = lower;
    if (shifted.data == nullptr) continue;
    *pair_at(shifted, blockIdx.x, blockIdx.y, row) = shift(lower);
    if (!is_diagonal)
      *pair_at(shifted, blockIdx.y, blockIdx.x, row) = shift(*reinterpret_cast<__half2*>(&tile[row][col]));
  }
}

class Iteration {
 public:
  Iteration(const GramBatch& batch, const Queue& queue)
      : batch_(batch), queue_(queue), space_(batch.take(queue.scratch)) {}

  template <class Access>
  void run() {
    Matrices matrices{batch_.matrices.front()};
    for (int64_t index = 0; index < batch_.count(); ++index) matrices.data[index] = batch_.matrices[index].data;
    const dim3 grid(std::min<unsigned>(blocks_for(batch_.rows(), kWarps), kThreads),
                    static_cast<unsigned>(batch_.count()));
    float* by_block = queue_.scratch.vector(DType::f32, grid.x * grid.y).template as<float>();
    launch(queue_, sum_squares<Access>, grid, matrices, by_block);
    launch(queue_, normalize<Access>, grid, matrices, by_block, space_.x[0]);
    for (const int iterations : batch_.runs()) iterate(iterations);
    launch(queue_, write_back<Access>, grid, matrices, space_.x[0],
           Orthogonalize::factor_for(matrices.shape) / kXFactor);
  }

 private:
  /// The Gram matrix is `scale` × r. An iteration multiplies X by a (I + k z), and q is the product of those brackets.
  void iterate(int iterations) {
    auto [r, z, q, spare] = space_.squares;
    const Tensor& x = space_.x[0];
    const bool is_tall = batch_.rows() > batch_.cols();
    symmetric(r, kGramFactor / (kXFactor * kXFactor), x, x, {}, is_tall);
    float scale = 1 / kGramFactor;
    float gain = 1;
    for (int iteration = 0; iteration < iterations; ++iteration) {
      const float k = Orthogonalize::kB * scale / Orthogonalize::kA;
      symmetric(z, Orthogonalize::kC * scale / Orthogonalize::kB, r, r, r, false, iteration == 0 ? q : Tensor{}, k);
      if (iteration > 0) {
        symmetric(spare, k, q, z, q);
        std::swap(q, spare);
      }
      gain *= Orthogonalize::kA;
      if (iteration + 1 == iterations) break;
      symmetric(spare, k, r, z, r);
      symmetric(r, k, z, spare, spare);
      scale *= Orthogonalize::kA * Orthogonalize::kA;
    }
    const Tensor& left = is_tall ? x : q;
    const Tensor& right = is_tall ? q : x;
    multiply(
        {.a = {first(left)}, .b = {first(right)}, .b_transposed = !is_tall, .out = first(space_.x[1]), .factor = gain},
        left, right, space_.x[1]);
    std::swap(space_.x[0], space_.x[1]);
  }

  /// out = factor × a · bᵀ + addend, or with aᵀ · b if `transposed`. The last two are as in `mirror`.
  void symmetric(const Tensor& out, float factor, const Tensor& a, const Tensor& b, const Tensor& addend,
                 bool transposed = false, const Tensor& shifted = {}, float shift_factor = 0) const {
    const int64_t side = batch_.side();
    for (int64_t top = 0; top < side; top += batch_.strip_rows()) {
      const int64_t rows = std::min(batch_.strip_rows(), side - top);
      const auto lines = [&](const Tensor& stack, int64_t count) {
        return transposed ? first(stack).slice_cols(top, count) : first(stack).slice_rows(top, count);
      };
      const auto strip = [&](const Tensor& stack) { return stack.slice_rows(top, rows).slice_cols(top, side - top); };
      multiply({.a = {lines(a, rows)},
                .b = {lines(b, side - top)},
                .a_transposed = transposed,
                .b_transposed = transposed,
                .out = strip(out),
                .addend = strip(addend),
                .factor = factor},
               a, b, out);
    }
    const auto tiles = static_cast<unsigned>(side / kSide);
    launch(queue_, mirror, dim3(tiles, tiles, static_cast<unsigned>(batch_.count())), out, shifted, shift_factor);
  }

  Tensor first(const Tensor& stack) const { return stack.slice_rows(0, stack.rows / batch_.count()); }

  /// `op` is on the first matrices of these stacks.
  void multiply(const Gemm& op, const Tensor& a, const Tensor& b, const Tensor& out) const {
    const Arena::Scope scope(queue_.scratch);
    queue_.cublas.run(op, queue_.stream, queue_.scratch,
                      {batch_.count(), first(a).size(), first(b).size(), first(out).size()});
  }

  const GramBatch& batch_;
  const Queue& queue_;
  GramBatch::Workspace space_;
};

}  // namespace

void execute(const Orthogonalize& op, const Queue& queue) {
  for (const GramBatch& batch : GramBatch::of(op)) {
    const Arena::Scope scope(queue.scratch);
    Iteration iteration(batch, queue);
    const bool is_fast = std::ranges::all_of(batch.matrices, [](const Tensor& one) { return Fast::suits({one}); });
    is_fast ? iteration.run<Fast>() : iteration.run<General>();
  }
}

}  // namespace octavo::cuda
