#include "ops/gram_iteration.h"

#include <map>

namespace octavo {

std::vector<GramBatch> GramBatch::of(const Orthogonalize& op) {
  constexpr int64_t kScratchBytes = int64_t{2} << 30;
  std::map<std::tuple<int64_t, int64_t, int64_t, DType>, std::vector<Tensor>> by_shape;
  for (const Tensor& one : op.matrices) by_shape[{one.rows, one.cols, one.stride, one.dtype}].push_back(one);
  std::vector<GramBatch> batches;
  for (const auto& [shape, all] : by_shape) {
    Arena dry;
    GramBatch{{all.front()}}.take(dry);
    const int64_t size = std::ssize(all);
    const int64_t count = ceil_div(size, std::clamp<int64_t>(kScratchBytes / dry.peak(), 1, kMostMatrices));
    for (int64_t batch = 0; batch < count; ++batch)
      batches.push_back({{all.begin() + size * batch / count, all.begin() + size * (batch + 1) / count}});
  }
  return batches;
}

std::span<const int> GramBatch::runs() const {
  static constexpr std::array kLong{2, 3};
  static constexpr std::array kSingle{1, 1, 1, 1, 1};  // for a square matrix, X costs no more than R
  if (8 * std::max(rows(), cols()) > 9 * side()) return kLong;
  return kSingle;
}

int64_t GramBatch::strip_rows() const { return std::max<int64_t>(round_up(side() / 8, 256), 512); }

double GramBatch::flops() const {
  const int64_t n = side();
  const int64_t m = std::max(rows(), cols());
  int64_t computed = 0;  // elements of a symmetric product
  for (int64_t top = 0; top < n; top += strip_rows()) computed += std::min(strip_rows(), n - top) * (n - top);
  double sums = 0;
  for (const int iterations : runs()) {
    sums += static_cast<double>(computed) * static_cast<double>(m + (4 * iterations - 3) * n) +
            static_cast<double>(n * n) * static_cast<double>(m);
  }
  return 2 * sums * static_cast<double>(count());
}

GramBatch::Workspace GramBatch::take(Arena& scratch) const {
  Workspace space;
  for (Tensor& x : space.x) x = scratch.matrix(DType::f16, count() * rows(), cols());
  for (Tensor& square : space.squares) square = scratch.matrix(DType::f16, count() * side(), side());
  return space;
}

}  // namespace octavo
