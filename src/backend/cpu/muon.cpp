#include <numeric>

#include "backend/cpu/blas.h"
#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

template <class Stored, class Flat>
void apply_to_all(const Flat& op, const Tensor& used, const Tensor& kept) {
  constexpr int64_t kPiece = 1 << 14;
  parallel_for(ceil_div(used.cols, kPiece), [&](int64_t piece) {
    const StepControl step = *op.control;
    const int64_t begin = piece * kPiece;
    const int64_t end = std::min(used.cols, begin + kPiece);
    if (step.skipped != 0) return std::fill(used.as<Stored>() + begin, used.as<Stored>() + end, Stored{0});
    for (int64_t i = begin; i < end; ++i) apply(op, step, i, used.as<Stored>()[i], kept.as<Stored>()[i]);
  });
}

template <class Flat>
void run_flat(const Flat& op, const Tensor& used, const Tensor& kept) {
  used.dtype == DType::f32 ? apply_to_all<float>(op, used, kept) : apply_to_all<uint16_t>(op, used, kept);
}

void orthogonalize(const Tensor& matrix) {
  const int64_t rows = matrix.rows;
  const int64_t cols = matrix.cols;
  const int64_t side = std::min(rows, cols);
  const bool is_tall = rows > cols;
  std::vector<float> x = load_all(matrix);
  const double squares =
      std::accumulate(x.begin(), x.end(), 0.0, [](double sum, double one) { return sum + one * one; });
  const float norm = std::max(static_cast<float>(std::sqrt(squares)), Orthogonalize::kLeastNorm);
  for (float& value : x) value /= norm;

  std::vector<float> next(x.size());
  std::vector<float> gram(side * side);
  std::vector<float> polynomial(side * side);
  for (int iteration = 1; iteration <= Orthogonalize::kIterations; ++iteration) {
    multiply_by_transpose({x.data(), cols, is_tall}, side, std::max(rows, cols), gram.data());
    multiply_by_transpose({gram.data(), side}, side, side, polynomial.data());
    for (size_t i = 0; i < gram.size(); ++i)
      polynomial[i] = Orthogonalize::kB * gram[i] + Orthogonalize::kC * polynomial[i];
    for (int64_t i = 0; i < side; ++i) polynomial[i * side + i] += Orthogonalize::kA;
    const Factor own{x.data(), cols};
    const Factor other{polynomial.data(), side};
    multiply({is_tall ? own : other, is_tall ? other : own, next.data(), cols, rows, cols, side,
              iteration == Orthogonalize::kIterations ? Orthogonalize::factor_for(matrix) : 1});
    x.swap(next);
  }
  for (int64_t row = 0; row < rows; ++row) store_row(std::span(x).subspan(row * cols, cols), matrix, row);
}

}  // namespace

void execute(const MuonMomentum& op) { run_flat(op, op.grads, op.momentum); }

void execute(const MuonUpdate& op) { run_flat(op, op.direction, op.weights); }

void execute(const Orthogonalize& op) {
  parallel_for(std::ssize(op.matrices), [&](int64_t index) { orthogonalize(op.matrices[index]); });
}

void execute(const ClipScores& op) {
  std::vector<float> values(op.queries.cols);
  for (int64_t row = 0; row < op.queries.rows; ++row) {
    const float factor = op.factor_of(row);
    if (factor == 1) continue;
    load_row(op.queries, row, values);
    for (float& value : values) value *= factor;
    store_row(values, op.queries, row);
  }
}

}  // namespace octavo::cpu
