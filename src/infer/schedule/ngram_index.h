#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace octavo {

/// Finds where the end of a sequence has occurred in it before. What followed there may well follow again.
class NgramIndex {
 public:
  /// Up to `most` tokens; none unless the last two have occurred together. The sequence may only grow between calls.
  std::vector<int32_t> continuation(std::span<const int32_t> tokens, int64_t most);

 private:
  int32_t& latest_end(std::span<const int32_t> tokens, int64_t end);

  /// The places just after each pair of tokens, chained by the pair's hash from the latest back. 0 ends a chain.
  std::vector<int32_t> latest_;
  std::vector<int32_t> earlier_;
};

}  // namespace octavo
