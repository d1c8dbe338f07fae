#pragma once

#include "model/arch/parameters.h"
#include "nn/context.h"

namespace octavo {

/// How the copy of a weight that a layer reads is made from the weight itself.
struct WeightCast {
  struct Request {
    int64_t rows = 0;
    int64_t cols = 0;
    Scale* scale = nullptr;  ///< null for blocks and rows
    int32_t label = kNoLabel;
    bool by_rows = false;
    std::span<const StoredWeight> parts;
    bool for_backward = false;
    bool one_layout = false;  ///< where that is exact, backward is to transpose the rowwise one
    int64_t experts = 0;      ///< if not 0, each of so many stacked matrices gets a scale, in place of `scale`
  };

  /// Places the FP8 layouts.
  static WeightCast to_fp8(Arena& arena, const Request& request);

  Layouts out;
  std::vector<int64_t> part_starts;  ///< rows at which squares start anew; empty if they would anyway

  void run(const Context& context, const Tensor& weight) const;
};

}  // namespace octavo
