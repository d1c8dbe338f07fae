#pragma once

// The words by which a full stop is told from the dot of an abbreviation, in Europe's main languages.

#include <cstdint>
#include <string_view>

namespace octavo {

enum class Abbreviation : uint8_t {
  none,
  leading,        ///< something always follows it: Dr., bzw.
  before_number,  ///< it is one only where a number follows: No., Art.
  may_end,        ///< its dot may also end the sentence: etc., U.S., an initial
};

/// `word` is without its last dot.
Abbreviation abbreviation_of(std::string_view word);

/// Whether the word has a capital, which it would hardly have inside a sentence: The, Wir.
bool opens_sentences(std::string_view word);

/// Whether "3." is "third" in this language, given by its canonical code.
bool writes_ordinals_with_dot(std::string_view language);

}  // namespace octavo
