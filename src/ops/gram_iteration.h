#pragma once

// How a GPU runs Orthogonalize, as far as its cost and its memory follow from that.
//
// The iterations multiply a matrix X by polynomials in its Gram matrix R = X Xᵀ, whose size is the shorter side's. So
// several can run on R alone, as products of symmetric matrices, and X is multiplied only at the end of such a run.

#include <array>
#include <span>

#include "core/arena.h"
#include "ops/muon.h"

namespace octavo {

/// Matrices of one shape that are iterated together, in FP16.
struct GramBatch {
  static constexpr int64_t kMostMatrices = 64;
  static constexpr int64_t kTile = 64;  ///< both sides are padded with zeros to whole tiles

  std::vector<Tensor> matrices;

  /// As few as a fixed amount of scratch space allows.
  static std::vector<GramBatch> of(const Orthogonalize& op);

  int64_t count() const { return std::ssize(matrices); }
  int64_t rows() const { return round_up(matrices.front().rows, kTile); }
  int64_t cols() const { return round_up(matrices.front().cols, kTile); }
  int64_t side() const { return std::min(rows(), cols()); }

  /// The iterations in each run. R's rounding errors grow with each, so there are never more than three.
  std::span<const int> runs() const;
  /// A symmetric product is computed in strips of so many rows, from the diagonal on.
  int64_t strip_rows() const;
  double flops() const;

  /// In each, the matrices lie one below the other.
  struct Workspace {
    std::array<Tensor, 2> x;
    std::array<Tensor, 4> squares;
  };
  Workspace take(Arena& scratch) const;
};

}  // namespace octavo
