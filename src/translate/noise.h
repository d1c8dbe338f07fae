#pragma once

// What is surely no translation, as far as one pair of sentences can show it. docs/data.md gives the rules.

#include <array>
#include <cstdint>
#include <string_view>

#include "translate/detection.h"
#include "translate/translation.h"

namespace octavo {

enum class Noise : uint8_t { none, duplicate, copy, garbled, length, language };

/// In that order, from the second on.
inline constexpr std::array kNoiseNames{"duplicate", "copy", "garbled", "length", "language"};

struct PairCheck {
  Noise noise = Noise::none;           ///< never `duplicate` or `language`, which take the whole corpus
  std::array<LanguageCheck, 2> sides;  ///< the source and the target
  std::array<std::string, 2> words;    ///< of each, in lower case, with a space after each
};

/// The pair is canonical.
PairCheck check_pair(const LanguagePair& pair, std::string_view source, std::string_view target);

}  // namespace octavo
