#pragma once

#include <functional>
#include <span>

#include "core/tensor.h"

namespace octavo {

/// An exchange in which every rank of a group takes part. Matrices move with the padding of their rows.
struct Collective {
  enum class Kind : uint8_t {
    all_reduce,      ///< `whole` becomes the sum of all ranks' own
    all_reduce_max,  ///< the same for the maximum, of 32-bit words without sign. Among amaxes, NaN is then the largest
    all_gather,      ///< `whole` becomes all ranks' `part`s in turn. A part may already lie in its place
    reduce_scatter,  ///< `part` becomes this rank's share of the sum. It lies outside `whole`
    all_to_all,      ///< `part` is as large as `whole`, and becomes this rank's share of each rank's `whole` in turn
  };

  Kind kind = Kind::all_reduce;
  Tensor whole;
  Tensor part;

  /// Of `part` where there is one, and else of `whole`.
  int64_t elements() const {
    const Tensor& moved = part ? part : whole;
    return !part && moved.rows == 1 ? moved.cols : moved.rows * moved.stride;
  }
};

/// Queues collectives on a device.
class Channel {
 public:
  virtual ~Channel() = default;

  /// In turn with the ops.
  virtual void run(std::span<const Collective> collectives) = 0;
  /// After the ops so far, and beside those that follow. Recorded work must join what it starts.
  virtual void start(std::span<const Collective> collectives) = 0;
  /// Later ops wait for all that was started.
  virtual void join() = 0;
};

struct Peers {
  int64_t rank = 0;
  int64_t size = 1;
  /// Overwrites these bytes with those of rank 0.
  std::function<void(std::span<std::byte>)> broadcast;
};

}  // namespace octavo
