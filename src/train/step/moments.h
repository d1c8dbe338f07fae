#pragma once

#include <filesystem>

#include "model/model.h"

namespace octavo {

/// AdamW's two moments of every trained parameter. A matrix that Muon trains has only the first, as its momentum.
struct Moments {
  FlatParameters first;
  FlatParameters second;
  Tensor scales;  ///< present if those of the matrices are in FP8: see AdamW

  static Moments place(const Model& model, Arena& arena, bool for_muon);

  enum Which : uint8_t { first_ones, second_ones };

  /// FP8 moments are shown as the BF16 values that they stand for, which is exact.
  void read(Backend& backend, Which which, const std::function<void(const FlatParameters&)>& reader) const;
  int64_t host_bytes_to_save() const { return scales ? 3 * first.matrices.cols : 0; }
  void load(Backend& backend, const Model& model, Which which, const std::filesystem::path& file) const;
};

}  // namespace octavo
