#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace octavo {

/// Two neighbouring ids as one key.
constexpr uint64_t pair_key(int32_t left, int32_t right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

struct Merge {
  int32_t left = 0;
  int32_t right = 0;
  int32_t result = 0;
};

/// Turns one word into ids by byte-pair encoding. Threads may share it.
class Bpe {
 public:
  static constexpr int32_t kNone = -1;

  /// `merges` are in order of priority. A byte whose id is kNone is dropped, as the `tokenizers` library drops it.
  Bpe(const std::array<int32_t, 256>& byte_ids, std::vector<Merge> merges);

  /// Appends the word's ids, in O(n log n) of its length.
  void encode(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  void merge(std::string_view word, std::vector<int32_t>& ids) const;
  int32_t rank_of(int32_t left, int32_t right) const;

  std::array<int32_t, 256> byte_ids_;
  std::vector<Merge> merges_;
  std::unordered_map<uint64_t, int32_t> ranks_;
  uint32_t serial_;  ///< marks this model's words in the cache that each thread has for all models
};

}  // namespace octavo
