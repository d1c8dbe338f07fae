#include "translate/noise.h"

#include <algorithm>

#include "text/characters.h"
#include "text/utf8.h"
#include "translate/content/passage.h"
#include "translate/content/placeholders.h"
#include "translate/content/words.h"

namespace octavo {
namespace {

constexpr double kWildRatio = 2.8;
constexpr double kSpareLetters = 8;          ///< on each side of that ratio, since short texts vary more
constexpr int64_t kLongestCopiedPhrase = 3;  ///< words
constexpr int64_t kLongestName = 6;

/// The byte that gives this character in windows-1252 or Latin-1, or 0.
int legacy_byte(char32_t character) {
  constexpr std::u32string_view kFrom128 = U"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  if (character < 0x100) return static_cast<int>(character);
  const size_t place = kFrom128.find(character);
  return place == std::u32string_view::npos ? 0 : 0x80 + static_cast<int>(place);
}

/// How many bytes follow this one in UTF-8. Those that start no living script do not count, since they are letters such
/// as ß and É, which may well stand before a quote.
int continuations_of(int byte) {
  if (byte >= 0xe0 && byte <= 0xf0) return byte == 0xf0 ? 3 : 2;
  return (byte >= 0xc2 && byte <= 0xc5) || (byte >= 0xce && byte <= 0xd1) || (byte >= 0xd7 && byte <= 0xd9) ? 1 : 0;
}

/// Whether UTF-8 was read in a legacy encoding: most of what is not ASCII then spells UTF-8's sequences.
bool is_mojibake(std::string_view text) {
  int balance = 0;
  while (!text.empty()) {
    const char32_t first = take_character(text);
    if (first < 0x80) continue;
    int missing = continuations_of(legacy_byte(first));
    const bool may_start = missing > 0;
    std::string_view rest = text;
    while (missing > 0 && !rest.empty() && legacy_byte(take_character(rest)) >> 6 == 2) --missing;
    if (may_start && missing == 0) text = rest;
    balance += may_start && missing == 0 ? 1 : -1;
  }
  return balance > 0;
}

/// A replacement character, a control character, or the question mark that an encoder puts for a letter that it lacks.
bool has_lost_characters(std::string_view text) {
  for (char32_t before = 0; !text.empty();) {
    const char32_t character = take_character(text);
    if (character == U'\ufffd' || (character < U' ' && !is_white_space(character))) return true;
    if (character == U'?' && is_letter(before) && !is_unspaced(before) && is_lower_case(first_character(text)))
      return true;
    before = character;
  }
  return false;
}

/// Such as #N/A and #VALUE!, in any language.
bool is_spreadsheet_error(std::string_view text) {
  const bool has_form =
      text.size() > 2 && text.size() < 16 && text.front() == '#' && upper_case(std::string(text)) == text;
  return has_form && (text.ends_with('!') || text.ends_with('?') || is_one_of(text, " #N/A #NV #N/D #N/B "));
}

/// In Latin letters, roughly. A character of some scripts says as much as several of those.
double length_of(std::string_view text) {
  double length = 0;
  while (!text.empty()) {
    const char32_t character = take_character(text);
    const bool is_kana = character >= 0x3040 && character <= 0x30ff;
    const bool is_syllable =
        (character >= 0xac00 && character <= 0xd7af) || (character >= 0x1200 && character <= 0x139f);
    length += is_kana ? 1.5 : is_syllable ? 2.2 : is_unspaced(character) && is_letter(character) ? 3 : 1;
  }
  return length;
}

struct Side {
  explicit Side(std::string_view raw) : whole(trim(raw)), text(content::without_placeholders(whole)) {
    for (const std::string_view word : content::split_words(text)) {
      if (!content::is_word(word)) continue;
      folded += content::folded(word) + ' ';
      words += is_letter(first_character(word)) ? 1 : 0;
      is_name = is_name && !is_lower_case(first_character(word));
    }
  }

  /// A name or a label may be the same in two languages.
  bool needs_translation() const {
    const bool is_sentence = is_one_of(last_character(trim(text)), kStops);
    return words > (is_name && !is_sentence ? kLongestName : is_sentence && !is_name ? 1 : kLongestCopiedPhrase);
  }

  bool is_garbled_beside(const Side& other) const {
    return is_mojibake(whole) || has_lost_characters(text) || (whole != other.whole && is_spreadsheet_error(whole)) ||
           (folded.empty() && other.words > 1);
  }

  /// An abbreviation may be spelled out.
  bool is_dwarfed_by(const Side& other) const {
    const bool is_abbreviation = words == 1 && whole.size() > 1 &&
                                 std::ranges::all_of(whole, [](char byte) { return byte >= 'A' && byte <= 'Z'; });
    const double allowed = kWildRatio * (length_of(trim(text)) + kSpareLetters) * (is_abbreviation ? 2 : 1);
    return length_of(trim(other.text)) + kSpareLetters > allowed;
  }

  std::string_view whole;
  std::string text;
  std::string folded;  ///< its words alone
  int64_t words = 0;
  bool is_name = true;
};

}  // namespace

PairCheck check_pair(const LanguagePair& pair, std::string_view source, std::string_view target) {
  const Side from(source);
  const Side to(target);
  if (from.is_garbled_beside(to) || to.is_garbled_beside(from)) return {Noise::garbled};
  const bool is_one_language = without_region(pair.from) == without_region(pair.to);
  if (from.folded == to.folded) {
    // What looks like a tag may be words, as in `mv <source>`.
    const bool is_copy = content::all_placeholders(from.whole) == content::all_placeholders(to.whole);
    return {is_copy && !is_one_language && from.needs_translation() ? Noise::copy : Noise::none};
  }
  PairCheck check{from.is_dwarfed_by(to) || to.is_dwarfed_by(from) ? Noise::length : Noise::none};
  if (is_one_language) return check;
  check.sides = {check_language(from.text, pair.from), check_language(to.text, pair.to)};
  check.words = {from.folded, to.folded};
  auto& [first, second] = check.sides;
  // Two guesses that the sides are swapped make each other sure.
  if (first.likeliest == without_region(pair.to) && second.likeliest == without_region(pair.from))
    first.is_sure = second.is_sure = true;
  return check;
}

}  // namespace octavo
