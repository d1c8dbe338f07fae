#pragma once

// Sequence parallelism: where ranks split the layers, each normalizes and adds only its own share of the rows, and a
// GEMM reads them all. Without `Context::sequence_parallel` nothing here does any work.

#include "nn/context.h"

namespace octavo {

/// Fills layouts of all the rows, from a producer that runs on this rank's own. With one scale they travel in FP8.
class RowGather {
 public:
  /// May take scratch space.
  RowGather(const Context& context, const Layouts& wanted);

  /// What that producer is to write.
  const Layouts& own() const { return own_; }
  /// Once it has.
  void finish() const;

 private:
  const Context& context_;
  Layouts wanted_;
  Layouts own_;
  Tensor plain_;  ///< as they travel
  Tensor fp8_;
};

/// This rank's rows of the sum of all ranks' `partial`: in scratch space, or in its place where ranks have all the
/// rows.
Tensor sum_own_rows(const Context& context, const Tensor& partial);

/// All ranks' rows, in scratch space.
Tensor gather_rows(const Context& context, const Tensor& own);

/// Fills `whole` on every rank, where `write` gives this rank's share of its columns.
void fill_by_shares(const Context& context, const Tensor& whole, const std::function<void(const Tensor&)>& write);

}  // namespace octavo
