#include "translate/detection.h"

#include <cstdio>  // CLD2's header needs it first
// clang-format off
#include <cld2/public/compact_lang_det.h>
#include <cld2/public/encodings.h>
// clang-format on

#include <algorithm>
#include <array>

#include "text/characters.h"
#include "text/utf8.h"
#include "translate/languages.h"

namespace octavo {
namespace {

constexpr size_t kMostReadBytes = 16 << 10;
constexpr int kSureShare = 90;  ///< percent of the text

struct Guesses {
  std::array<std::string, 3> codes;  ///< the likeliest first, and empty where there is none
  std::array<int, 3> shares{};
  bool is_reliable = false;
};

Guesses guess(std::string_view text, const std::string& hint, int flags) {
  // CLD2 reads a little past the end.
  const std::string padded = std::string(text.substr(0, character_start(text, kMostReadBytes))) + "    ";
  const CLD2::CLDHints hints{hint.c_str(), nullptr, CLD2::UNKNOWN_ENCODING, CLD2::UNKNOWN_LANGUAGE};
  std::array<CLD2::Language, 3> languages{};
  std::array<double, 3> scores{};
  Guesses guesses;
  int letters = 0;
  CLD2::ExtDetectLanguageSummary(padded.data(), static_cast<int>(padded.size()) - 3, true, &hints, flags,
                                 languages.data(), guesses.shares.data(), scores.data(), nullptr, &letters,
                                 &guesses.is_reliable);
  for (size_t index = 0; index < languages.size(); ++index) {
    const std::string_view code = CLD2::LanguageCode(languages[index]);
    if (languages[index] != CLD2::UNKNOWN_LANGUAGE && !code.starts_with("xx"))
      guesses.codes[index] = canonical_language(code == "iw" ? "he" : code);
  }
  return guesses;
}

/// A sentence in one of these may well be a sentence in another of its group. Japanese may be all kanji.
bool are_confused(std::string_view one, std::string_view other) {
  constexpr std::array kGroups{" bs hr sr sh me ", " da no nb nn sv ", " id ms ",     " cs sk ",    " es gl pt ca ",
                               " af nl ",          " hi mr ne bh ",    " ja zh yue ", " be ru uk ", " bg mk sr ",
                               " xh zu ",          " rw rn ",          " en sco "};
  return std::ranges::any_of(kGroups,
                             [&](const char* group) { return is_one_of(one, group) && is_one_of(other, group); });
}

}  // namespace

std::string sure_language(std::string_view text) {
  const Guesses guesses = guess(text, "", 0);
  return guesses.is_reliable && guesses.shares[0] >= kSureShare ? guesses.codes[0] : "";
}

LanguageCheck check_language(std::string_view text, std::string_view expected) {
  const std::string own(without_region(expected));
  const std::string likeliest(without_region(guess(text, "", CLD2::kCLDFlagBestEffort).codes[0]));
  if (likeliest == own || likeliest.empty() || are_confused(likeliest, own)) return {.agrees = likeliest == own};
  const Guesses hinted = guess(text, own, 0);
  return {false, likeliest,
          hinted.is_reliable && hinted.shares[0] >= kSureShare && without_region(hinted.codes[0]) == likeliest};
}

std::string likeliest_language(std::string_view text, std::span<const std::string> candidates) {
  std::string hint;
  for (const std::string& code : candidates) hint.append(without_region(code)).append(",");
  for (const std::string& code : guess(text, hint, CLD2::kCLDFlagBestEffort).codes) {
    if (candidates.empty() || std::ranges::count(candidates, code) > 0) return code;
    const auto found = std::ranges::find(candidates, without_region(code), without_region);
    if (found != candidates.end()) return *found;
  }
  return "";
}

}  // namespace octavo
