#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace octavo {

/// SentencePiece's table of replacements, as the `Precompiled` normalizer stores it.
class CharacterMap {
 public:
  /// None if the table is damaged.
  static std::optional<CharacterMap> from_base64(std::string_view text);

  struct Lookup {
    std::optional<std::string_view> replacement;  ///< of the shortest key that starts the text, as in the library
    bool may_go_on = false;                       ///< without one: whether the text starts a longer key
  };
  Lookup look_up(std::string_view text) const;

 private:
  uint32_t unit(size_t index) const;

  std::vector<uint32_t> units_;  ///< a trie of the keys' bytes, as a double array in the layout of Darts-clone
  std::string replacements_;     ///< each ends in a zero
};

}  // namespace octavo
