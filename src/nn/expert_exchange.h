#pragma once

// Expert parallelism. Every rank of the group gathers the tokens and the choices of all, runs those that chose its own
// experts, and hands back sums. A collective's size must be known to the host, and any token may choose any rank, so an
// all-to-all that drops nothing would send no less. Without ranks nothing here does any work.

#include "nn/context.h"
#include "quant/quantizer.h"

namespace octavo {

struct ExpertExchange {
  const Group* ranks = nullptr;

  int64_t size() const { return ranks != nullptr ? ranks->size() : 1; }

  /// Writes all of `served`, which leads the group's tokens to this rank's experts, from each rank's `own` choices.
  void share_choices(const Context& context, const Routing& own, const Routing& served) const;

  /// Writes `out`, which has a row for each slot of `served`. The tokens travel as `quantizer` casts them.
  void dispatch(const Context& context, const Tensor& tokens, const Quantizer& quantizer, const Routing& served,
                const Layouts& out) const;
  /// All ranks' rows as they are, in scratch space.
  Tensor gather(const Context& context, const Tensor& own) const;

  /// A Combine over the slots of all ranks. Its addend and its output have this rank's tokens alone.
  void combine(const Context& context, const Combine& op) const;
  /// This rank's part of the sum of all ranks' vectors, in scratch space.
  Tensor sum_own_part(const Context& context, const Tensor& vector) const;
};

}  // namespace octavo
