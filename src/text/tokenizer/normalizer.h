#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace octavo {

/// SentencePiece's stand-in for a space, U+2581.
constexpr std::string_view kSpaceMark = "▁";

std::string replace_marks(std::string_view text, std::string_view replacement);

/// Where a stretch of text between added tokens begins.
enum class TextPlace : uint8_t { start, after_token, after_cut };

/// Which stretches get a space mark in front.
enum class Prepend : uint8_t { never, first, always };

/// Rewrites a stretch of text. `Metaspace` is one too, though it runs after all added tokens are taken out.
struct Normalizer {
  bool nfc = false;
  bool marks_spaces = false;
  Prepend prepend = Prepend::never;
  bool doubles_mark = true;  ///< whether it prepends to a stretch that already starts with the mark

  bool changes_text() const { return nfc || marks_spaces || prepend != Prepend::never; }

  /// The result is `text` itself, or lies in `storage`.
  std::string_view apply(std::string_view text, TextPlace place, std::string& storage) const;
};

}  // namespace octavo
