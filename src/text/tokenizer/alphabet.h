#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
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
    std::string prefix;          ///< is spelled before each character of a word but its first
    std::string suffix;          ///< and after its last
    ByteIds fallback{};          ///< spell a character that has no token
    int32_t unknown = kNoToken;  ///< stands for one that they cannot spell either; without it, that is dropped
    bool fuse_unknown = false;   ///< one for a whole run
  };

  explicit CharacterAlphabet(Tokens tokens);

  /// Notes a token of the vocabulary, which counts if it is one character with its affixes.
  void add_token(std::string_view spelling, int32_t id);
  /// Notes a merge, by the spellings of its halves. Neither may be empty.
  void add_merge(std::string_view left, std::string_view right);
  /// Notes that a merge takes a fallback byte or the unknown token, which are not spelled as their text is.
  void add_merge_of_stand_in() { joins_only_known_ = false; }

  /// Whether the text on one side of these neighbours could change the ids on the other.
  bool may_join(char32_t left, char32_t right) const;

  /// The length of the first part of a word that encodes alone as it does in the word. The word must not be empty.
  size_t first_part(std::string_view word) const;

  void append_symbols(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  /// A character with the affixes of its place in the word.
  static char32_t key_of(char32_t character, bool prefixed, bool suffixed) {
    return character << 2 | (prefixed ? 2U : 0U) | (suffixed ? 1U : 0U);
  }

  Tokens tokens_;
  std::unordered_map<char32_t, int32_t> characters_;  ///< by key_of()
  bool has_affixes_;
  bool joins_only_known_;
  std::vector<bool> joints_;  ///< by a hash of the two characters; a collision only costs a place to cut
};

}  // namespace octavo
