#pragma once

#include <array>
#include <string>

#include "core/random.h"

namespace octavo::testing {

/// Seeded text of at least `bytes`, dense in what the split into words is sensitive to.
inline std::string random_text(size_t bytes, uint64_t key) {
  static constexpr std::array kParts{"the",    "tide", "a", "s",  "ll", " ",  " ",  " ",  "  ",
                                     "\n",     "\t",   "'", "'s", ".",  "?!", "7",  "42", "\u00a0",
                                     "\u3000", "é",    "ß", "海", "🌊",  "<|", "|>", "٣",  "<|endoftext|>"};
  std::string text;
  for (uint64_t i = 0; text.size() < bytes; ++i) text += kParts[random_bits(key, i) % kParts.size()];
  return text;
}

}  // namespace octavo::testing
