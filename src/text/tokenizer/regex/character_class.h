#pragma once

// Sets of characters in PCRE2's syntax, with the members that they have in the `tokenizers` library.

#include <string>
#include <string_view>

namespace octavo::regex {

struct CharacterClass {
  std::string members;  ///< what can stand between brackets
  std::string others;   ///< patterns for what cannot, each after a `|`

  static CharacterClass of(char32_t first, char32_t last);
  /// A name that Oniguruma's `\p` takes, or one such as `RustWord` for what the library's other parts ask of Rust.
  static CharacterClass named(std::string_view name);

  /// Matches one member, and may take a repeat.
  std::string pattern() const;
  CharacterClass with_other_cases() const;
  /// Whether a member folds to several letters, as ß does.
  bool has_long_folding() const;

  CharacterClass& operator|=(const CharacterClass& other);
  CharacterClass operator&(const CharacterClass& other) const;
  CharacterClass operator~() const;
};

std::u32string lower_case(char32_t character);
/// Whether its last letters are what some one letter folds to, as `ss` is.
bool ends_in_long_folding(std::u32string_view text);
CharacterClass in_any_case(char32_t character);

}  // namespace octavo::regex
