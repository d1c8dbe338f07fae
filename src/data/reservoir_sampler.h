#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace octavo {

/// An even sample of a stream of texts whose length is not known. Each gets a random key, and those below a threshold
/// are kept. The threshold falls whenever they are too many. The same stream always gives the same sample.
class ReservoirSampler {
 public:
  explicit ReservoirSampler(int64_t max_bytes) : max_bytes_(max_bytes) {}

  void offer(std::string text);
  /// Moves those that are kept to the end of `texts`.
  void finish(std::vector<std::string>& texts);

 private:
  struct Kept {
    uint64_t key;
    std::string text;
  };

  int64_t max_bytes_;
  int64_t bytes_ = 0;
  uint64_t offered_ = 0;
  uint64_t threshold_ = UINT64_MAX;
  std::vector<Kept> kept_;
};

}  // namespace octavo
