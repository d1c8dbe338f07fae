#pragma once

#include "backend/cuda/hopper/persistent/phases.h"

namespace octavo::cuda::persistent {

/// The tensors that a phase touches. Any may be absent.
struct Touched {
  Tensor input;  ///< that it reads row by row, and so could poll
  Tensor other;  ///< that it reads too
  Tensor out;
};

bool overlap(const Tensor& a, const Tensor& b);

/// Divides phases into launches, and lets each poll and lag wherever that is safe.
class PhaseList {
 public:
  PhaseList(int rows, const Queue& queue);

  void push(Phase phase, const Touched& touched);
  /// Null if there is none.
  Phase* last() { return launches_.empty() ? nullptr : &launches_.back().phases.back(); }
  void launch(CacheFormat format) const;

 private:
  /// Has the last phase post so many bytes, and returns their mailbox.
  uint8_t* post_last(int64_t bytes);
  void link_to_last_attention(AttentionPhase& phase);

  Queue queue_;
  int rows_;
  Workspace workspace_;
  std::vector<Launch> launches_;
  Touched last_;
};

}  // namespace octavo::cuda::persistent
