#include <algorithm>
#include <charconv>

#include "text/characters.h"
#include "text/utf8.h"
#include "translate/abbreviations.h"
#include "translate/content/passage.h"
#include "translate/pieces.h"

namespace octavo {
namespace {

/// These end a sentence only before a space, and those of other scripts anywhere.
constexpr std::u32string_view kSpacedStops = U".!?…‼⁇⁈⁉؟۔।॥։።";
constexpr std::u32string_view kOpeners = U"\"'“‘„‚«»‹›([{¿¡「『（【〈《［\ufff9\ufffa";  // and the markers of tags
constexpr std::u32string_view kParticles = U"とっをはのがにもや";  ///< which make a quotation part of a sentence

constexpr size_t kLongestEnclosure = 240;  ///< bytes; an opener that is not closed by then is taken for a stray one
constexpr size_t kLongestWord = 32;        ///< bytes; what is longer is no abbreviation

bool is_opener(char32_t character) { return is_one_of(character, kOpeners); }
bool is_closer(char32_t character) { return is_one_of(character, kClosers) || is_one_of(character, U"\ufffa\ufffb"); }
bool is_dash(char32_t character) { return is_one_of(character, U"—–-"); }

std::string_view skip(std::string_view text, bool (*is_skipped)(char32_t)) {
  while (is_skipped(first_character(text))) take_character(text);
  return text;
}

std::string_view before(std::string_view text, std::string_view rest) {
  return text.substr(0, rest.data() - text.data());
}

/// The commonest bytes, none of which stops a sentence or opens an enclosure.
bool is_plain(char byte) { return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || byte == ' '; }

std::u32string_view closers_of(char32_t opener) {
  switch (opener) {
    case U'(': return U")";
    case U'[': return U"]";
    case U'"': return U"\"";
    case U'“': return U"”";
    case U'„': return U"“”\"";
    case U'«': return U"»";
    case U'»': return U"«";
    case U'「': return U"」";
    case U'『': return U"』";
    case U'（': return U"）";
    case U'【': return U"】";
    case U'《': return U"》";
    default: return {};
  }
}

/// What follows the short quotation or bracket with which `text` starts. All of it, if it starts with none.
std::string_view skip_enclosure(std::string_view text, char32_t previous) {
  std::string_view rest = text;
  const char32_t opener = take_character(rest);
  const std::u32string_view closers = closers_of(opener);
  const bool may_open = previous == 0 || is_white_space(previous) || is_unspaced(previous);
  if (closers.empty() || (is_one_of(opener, U"\"“«»") && !may_open)) return text;
  if (opener == U'»' && is_white_space(first_character(rest))) return text;
  for (int depth = 1; !rest.empty() && text.size() - rest.size() < kLongestEnclosure;) {
    const char32_t character = take_character(rest);
    depth += is_one_of(character, closers) ? -1 : character == opener ? 1 : 0;
    if (depth == 0) return rest;
  }
  return text;
}

/// Its letters, digits, hyphens and inner dots.
std::string_view last_word(std::string_view text) {
  std::string_view head = text;
  while (text.size() - head.size() < kLongestWord) {
    const char32_t character = last_character(head);
    const bool is_apostrophe =
        is_one_of(character, U"'’") && head.size() < text.size() && text.size() - head.size() < 2;
    if (!is_letter(character) && !is_digit(character) && !is_one_of(character, U".-") && !is_apostrophe) break;
    head = head.substr(0, character_start(head, head.size() - 1));
  }
  return text.substr(head.size());
}

bool starts_with_opening_word(std::string_view text) {
  std::string_view rest = text;
  while (is_letter(first_character(rest)) && text.size() - rest.size() < kLongestWord) take_character(rest);
  const std::string_view word = before(text, rest);
  return opens_sentences(word) && !(word.size() == 1 && rest.starts_with('.'));
}

/// 3, 3.10 or XIV, but not a year.
bool may_be_ordinal(std::string_view word) {
  const auto only = [&](std::string_view set) { return word.find_first_not_of(set) == std::string_view::npos; };
  return only("IVX") || (only("0123456789.-") && word.size() - (word.find_last_of(".-") + 1) < 4);
}

/// Such as "Nr. ", after which a number is no ordinal.
bool ends_with_label(std::string_view text) {
  return text.ends_with(". ") &&
         abbreviation_of(last_word(text.substr(0, text.size() - 2))) == Abbreviation::before_number;
}

/// After a bullet or a colon, or as the next number of a list within the sentence.
bool numbers_an_item(std::string_view head, std::string_view number) {
  if (head.size() < kLongestWord && !content::has_words(head) &&
      head.find_first_of("0123456789") == std::string_view::npos)
    return true;
  if (number == "1") return head.ends_with(": ");
  int value = 0;
  if (std::from_chars(number.begin(), number.end(), value).ptr != number.end()) return false;
  const std::string_view near = head.substr(head.size() - std::min(head.size(), kLongestEnclosure));
  const std::string earlier = std::to_string(value - 1) + ". ";
  return near.starts_with(earlier) || near.find(' ' + earlier) != std::string_view::npos;
}

/// Greek's question mark is a semicolon.
bool asks_in_greek(std::string_view words, std::string_view rest) {
  if (!rest.starts_with("; ")) return false;
  const char32_t letter = last_character(words);
  return letter >= U'Ά' && letter <= U'ώ';
}

/// A place where a sentence may end.
struct Candidate {
  std::string_view words;  ///< the sentence so far
  std::string_view stops;
  bool is_closed = false;  ///< by a quotation mark or a bracket
  std::string_view rest;

  bool ends_sentence(std::string_view language) const {
    const std::string_view next = trim_start(rest);
    const char32_t following = first_character(next);
    if (words.empty() || is_stop(following) || is_one_of(following, U",;:、，；：")) return false;
    if (is_closed && is_one_of(following, kParticles)) return false;
    const bool is_spaced = next.size() < rest.size();
    const char32_t stop = last_character(stops);
    if (stop == U'．' && !is_spaced) return is_unspaced(following) && following < 0xff00;
    if (!is_one_of(stop, kSpacedStops)) return true;
    if (!is_spaced) return is_one_of(stop, U"!?") && is_unspaced(following);
    return ends_before(trim_start(skip(trim_start(skip(next, is_dash)), is_opener)), language);
  }

 private:
  bool ends_before(std::string_view next, std::string_view language) const {
    const bool is_ellipsis = stops.ends_with("..") || stops.ends_with("…") || words.ends_with(". ");
    // A writer who began this sentence without a capital will begin the next one so too.
    const bool needs_capital = is_closed || !is_lower_case(first_character(words));
    if (needs_capital && is_lower_case(first_character(next))) return false;
    if (is_ellipsis) return starts_with_opening_word(next);
    if (stops != ".") return true;

    const std::string_view word = last_word(words);
    if (word.empty()) return true;
    if (may_be_ordinal(word)) {
      if (numbers_an_item(before(words, word), word) && !is_digit(first_character(next))) return false;
      if (writes_ordinals_with_dot(language) && !ends_with_label(before(words, word)))
        return starts_with_opening_word(next);
    }
    switch (abbreviation_of(word)) {
      case Abbreviation::leading: return false;
      case Abbreviation::before_number: return !is_digit(first_character(next));
      case Abbreviation::may_end: return starts_with_opening_word(next);
      default: return true;
    }
  }
};

/// For a sentence that has reached a stop, or the end of an enclosure, where `rest` starts.
Candidate candidate_at(std::string_view sentence, std::string_view rest) {
  rest = skip(rest, is_stop);
  // After a stop in Chinese, this mark opens the next quotation.
  const bool opens_next = is_unspaced(last_character(before(sentence, rest))) && rest.starts_with("“");
  if (!opens_next) rest = skip(rest, is_closer);

  std::string_view words = before(sentence, rest);
  const auto drop_last = [&] { words = words.substr(0, character_start(words, words.size() - 1)); };
  const auto is_near = [&] { return rest.data() - words.data() - words.size() < kLongestWord; };
  while (is_near() && (is_closer(last_character(words)) || is_white_space(last_character(words)))) {
    drop_last();
  }
  const std::string_view stopped = words;
  while (is_near() && is_stop(last_character(words))) drop_last();
  return {words, stopped.substr(words.size()), stopped.size() < before(sentence, rest).size(), rest};
}

}  // namespace

std::vector<std::string_view> split_sentences(std::string_view text, std::string_view language) {
  std::vector<std::string_view> sentences;
  std::string_view sentence = trim_start(text);
  for (std::string_view rest = sentence; !rest.empty();) {
    rest.remove_prefix(std::ranges::find_if_not(rest, is_plain) - rest.begin());
    if (rest.empty()) break;
    const std::string_view after = skip_enclosure(rest, last_character(before(sentence, rest)));
    if (asks_in_greek(before(sentence, rest), rest)) {
      sentences.push_back(before(sentence, rest.substr(1)));
      sentence = rest = trim_start(rest.substr(1));
      continue;
    }
    if (after.size() == rest.size() && !is_stop(first_character(rest))) {
      take_character(rest);
      continue;
    }
    const Candidate candidate = candidate_at(sentence, after);
    rest = candidate.rest;
    if (candidate.stops.empty() || !candidate.ends_sentence(language)) continue;
    sentences.push_back(before(sentence, rest));
    sentence = rest = trim_start(rest);
  }
  if (!sentence.empty()) sentences.push_back(trim(sentence));
  return sentences;
}

}  // namespace octavo
