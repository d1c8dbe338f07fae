#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "text/tokenizer/alphabet.h"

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
  static constexpr int32_t kNone = kNoToken;
  /// A byte with no token is dropped, as the `tokenizers` library drops it.
  using Alphabet = std::variant<ByteIds, CharacterAlphabet>;
  using WholeWords = std::unordered_map<std::string, int32_t>;

  /// `merges` are in order of priority. A word in `whole_words` is one token, whatever they would make of it.
  Bpe(Alphabet alphabet, std::vector<Merge> merges, WholeWords whole_words = {});

  /// Appends the word's ids, in O(n log n) of its length.
  void encode(std::string_view word, std::vector<int32_t>& ids) const;

  /// False only if a word may be cut between these two characters.
  bool may_join(char32_t left, char32_t right) const;

 private:
  /// The alphabet, if it can tell the parts of a word that encode alone. A part must not pass for a whole word.
  const CharacterAlphabet* divisible() const;
  void encode_part(std::string_view word, std::vector<int32_t>& ids) const;
  void append_symbols(std::string_view word, std::vector<int32_t>& ids) const;
  void merge(std::string_view word, std::vector<int32_t>& ids) const;
  int32_t rank_of(int32_t left, int32_t right) const;

  Alphabet alphabet_;
  WholeWords whole_words_;
  std::vector<Merge> merges_;
  std::unordered_map<uint64_t, int32_t> ranks_;
  uint32_t serial_;  ///< marks this model's words in the cache that each thread has for all models
};

}  // namespace octavo
