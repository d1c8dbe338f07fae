#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace octavo {

constexpr int32_t kNoToken = -1;

/// By byte; kNoToken where there is none.
using ByteIds = std::array<int32_t, 256>;

/// The symbols that merges start from, where these are characters and not bytes, as in Llama 2.
class CharacterAlphabet {
 public:
  struct Tokens {
    std::unordered_map<char32_t, int32_t> characters;
    ByteIds fallback{};          ///< spell a character that has no token
    int32_t unknown = kNoToken;  ///< stands for one that they cannot spell either; without it, that is dropped
    bool fuse_unknown = false;   ///< one for a whole run
  };

  explicit CharacterAlphabet(Tokens tokens);

  /// Notes a merge, by the spellings of its halves. Neither may be empty.
  void add_merge(std::string_view left, std::string_view right);

  /// Whether the text on one side of these neighbours could change the ids on the other.
  bool may_join(char32_t left, char32_t right) const;

  /// The length of the first part of a word that encodes alone as it does in the word. The word must not be empty.
  size_t first_part(std::string_view word) const;

  void append_symbols(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  Tokens tokens_;
  bool spells_everything_;
  std::vector<bool> joints_;  ///< by a hash of the two characters; a collision only costs a place to cut
};

}  // namespace octavo
