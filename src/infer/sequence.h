#pragma once

#include <optional>

#include "model/model_folder.h"

namespace octavo {

/// A loaded model and the key-value cache of one sequence.
class Sequence {
 public:
  /// `capacity` is the most tokens that it will be given.
  Sequence(Backend& backend, const ModelFolder& folder, const Numerics& numerics, int64_t capacity);

  /// Appends tokens, and returns the logits of the one after them.
  std::vector<float> extend(std::span<const int32_t> tokens);

 private:
  struct Placed {
    Placed(const ModelOptions& options, Memory& memory);

    Model model;
    std::vector<Tensor> caches;
    Tensor ids;  ///< a piece's tokens, and then its positions
    Tensor logits;
  };

  void forward(const Placed& placed, int64_t count) const;

  Backend& backend_;
  Memory memory_;
  std::unique_ptr<Placed> placed_;
  int64_t length_ = 0;
};

}  // namespace octavo
