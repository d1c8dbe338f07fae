#pragma once

// What a prompt may say besides its source. docs/content.md gives the wording, which is part of a model's format.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "translate/content/glossary.h"

namespace octavo {

enum class Formality : uint8_t { usual, more, less };

/// A bit for each kind of thing that a prompt has, or that a model follows.
using Cues = uint32_t;
constexpr Cues kFormalityCue = 1;
constexpr Cues kContextCue = 2;
constexpr Cues kTermsCue = 4;
constexpr Cues kTagsCue = 8;  ///< see content/markers.h
constexpr Cues kAllCues = 15;
/// From the lowest bit up.
inline constexpr std::array kCueNames{"formality", "context", "terms", "tags"};

struct Guidance {
  Formality formality = Formality::usual;
  std::string context;
  std::vector<content::Term> terms;

  Cues cues() const;
  Guidance only(Cues kept) const;
  /// The lines that stand before the translation template. Empty if there is nothing to say.
  std::string text() const;
};

}  // namespace octavo
