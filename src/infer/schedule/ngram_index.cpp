#include "infer/schedule/ngram_index.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/random.h"

namespace octavo {
namespace {

constexpr int64_t kShortestMatch = 2;
// These two bound the time of a look-up.
constexpr int64_t kLongestMatch = 16;
constexpr int kMostPlaces = 16;

}  // namespace

int32_t& NgramIndex::latest_end(std::span<const int32_t> tokens, int64_t end) {
  const uint64_t pair = static_cast<uint64_t>(tokens[end - 2]) << 32 | static_cast<uint32_t>(tokens[end - 1]);
  return latest_[random_bits(0, pair) & (latest_.size() - 1)];
}

std::vector<int32_t> NgramIndex::continuation(std::span<const int32_t> tokens, int64_t most) {
  const int64_t length = std::ssize(tokens);
  if (length <= kShortestMatch) return {};
  if (latest_.size() < tokens.size()) {
    latest_.assign(std::bit_ceil(2 * tokens.size()), 0);
    earlier_.assign(kShortestMatch, 0);
  }
  for (auto end = static_cast<int32_t>(earlier_.size()); end < length; ++end)
    earlier_.push_back(std::exchange(latest_end(tokens, end), end));

  int64_t best = 0;
  int64_t best_match = kShortestMatch - 1;
  int64_t end = latest_end(tokens, length);
  for (int place = 0; end > 0 && place < kMostPlaces; ++place, end = earlier_[end]) {
    int64_t match = 0;
    while (match < std::min(end, kLongestMatch) && tokens[end - 1 - match] == tokens[length - 1 - match]) ++match;
    if (match > best_match) {
      best = end;
      best_match = match;
    }
  }
  // A continuation that reaches the end goes round again.
  std::vector<int32_t> next;
  while (best > 0 && std::ssize(next) < most) next.push_back(tokens[best + std::ssize(next) % (length - best)]);
  return next;
}

}  // namespace octavo
