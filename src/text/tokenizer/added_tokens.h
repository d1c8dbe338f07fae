#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/traced_text.h"

namespace octavo {

/// How an added token meets the text around it.
struct TokenEdges {
  bool single_word = false;  ///< it stays text where it touches a word
  bool lstrip = false;       ///< it takes the white space before it
  bool rstrip = false;       ///< and that after it
};

struct AddedToken {
  std::string text;
  int32_t id = 0;
  bool special = false;
  TokenEdges edges;
};

/// Where special tokens stay text, in a text that starts `offset` bytes into the one that has the insertions.
struct LiteralBytes {
  std::span<const Insertion> insertions;
  size_t offset = 0;

  std::span<const Insertion> within(size_t begin, size_t end) const {
    return overlapping(insertions, offset + begin, offset + end);
  }
  LiteralBytes after(size_t count) const { return {insertions, offset + count}; }
};

/// Tokens that are found in the text as they are, before it is split into words.
class AddedTokens {
 public:
  struct Match {
    size_t begin = 0;  ///< with the white space that it takes
    size_t end = 0;
    size_t token_end = 0;  ///< without it
    const AddedToken* token = nullptr;
  };

  /// Its text must not be empty.
  void add(AddedToken token);

  /// The leftmost token after `previous`, and the longest of those that start there.
  std::optional<Match> find(std::string_view text, const Match& previous, LiteralBytes literal) const;

  /// Whether a cut between these two characters could fall inside a token, or between one and what it looks at.
  bool may_join(std::string_view left, std::string_view right) const;
  bool has_special() const { return has_special_; }
  /// Whether a token that ends with this byte may mind what follows it.
  bool looks_past(char byte) const { return looks_ahead_[static_cast<uint8_t>(byte)]; }
  bool may_end_with(char byte) const { return last_bytes_[static_cast<uint8_t>(byte)]; }

 private:
  static size_t index_of(char left, char right) {
    return size_t{static_cast<uint8_t>(left)} << 8 | static_cast<uint8_t>(right);
  }

  static uint64_t edge(uint32_t node, char byte) { return uint64_t{node} << 8 | static_cast<uint8_t>(byte); }
  const AddedToken* longest_at_start(std::string_view text) const;

  // A trie, as Gemma has thousands of tokens with the same first byte. Its root is node 0.
  std::unordered_map<uint64_t, uint32_t> children_;
  std::unordered_map<uint32_t, AddedToken> tokens_;  ///< by the node where each ends
  std::bitset<256> first_bytes_;
  std::bitset<1 << 16> neighbours_;
  std::bitset<256> last_bytes_;
  std::bitset<256> looks_back_;   ///< the first bytes of tokens that mind what is before them
  std::bitset<256> looks_ahead_;  ///< the last bytes of those that mind what follows
  bool strips_ = false;
  bool has_special_ = false;
};

}  // namespace octavo
