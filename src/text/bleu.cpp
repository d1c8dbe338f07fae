#include "text/bleu.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "text/characters.h"
#include "text/ngrams.h"
#include "text/utf8.h"

namespace octavo {
namespace {

std::string replaced(std::string_view text, std::string_view part, std::string_view other) {
  std::string result;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part)) {
    result.append(text.substr(0, at)).append(other);
    text.remove_prefix(at + part.size());
  }
  return result.append(text);
}

/// Puts spaces around the first or the second byte of each pair that fits. Pairs do not overlap, as in a regex.
template <class Fits>
std::string set_apart(std::string_view text, size_t which, const Fits& fits) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at + 1 == text.size() || !fits(text[at], text[at + 1])) {
      result += text[at];
      continue;
    }
    result +=
        which == 0 ? std::string{' ', text[at], ' ', text[at + 1]} : std::string{text[at], ' ', text[at + 1], ' '};
    ++at;
  }
  return result;
}

/// NIST's mteval-v13a: ASCII punctuation stands alone, apart from apostrophes, hyphens and the marks in numbers.
std::string spaced_as_13a(std::string_view line) {
  while (separates_words(last_character(line))) line = line.substr(0, character_start(line, line.size() - 1));
  std::string text = replaced(replaced(line, "<skipped>", ""), "-\n", "");
  for (const auto& [entity, mark] : {std::pair{"&quot;", "\""}, {"&amp;", "&"}, {"&lt;", "<"}, {"&gt;", ">"}}) {
    text = replaced(text, entity, mark);
  }
  constexpr std::string_view kAlone = "!\"#$%&()*+/:;<=>?@[\\]^_`{|}~";
  std::string spaced = " ";
  for (const char byte : text)
    spaced += kAlone.find(byte) == std::string_view::npos ? std::string{byte} : std::string{' ', byte, ' '};
  spaced += ' ';

  const auto is_figure = [](char byte) { return byte >= '0' && byte <= '9'; };
  const auto is_point = [](char byte) { return byte == '.' || byte == ','; };
  spaced = set_apart(spaced, 1, [&](char first, char second) { return !is_figure(first) && is_point(second); });
  spaced = set_apart(spaced, 0, [&](char first, char second) { return is_point(first) && !is_figure(second); });
  return set_apart(spaced, 1, [&](char first, char second) { return is_figure(first) && second == '-'; });
}

using WordNumbers = std::unordered_map<std::u32string, char32_t>;

std::u32string numbered_words(std::string_view line, WordNumbers& numbers) {
  const std::string spaced = spaced_as_13a(line);  // which ends in a space
  std::u32string words;
  std::u32string word;
  for (std::string_view rest = spaced; !rest.empty();) {
    if (const char32_t character = take_character(rest); !separates_words(character)) {
      word += character;
    } else if (!word.empty()) {
      words += numbers.try_emplace(word, static_cast<char32_t>(numbers.size())).first->second;
      word.clear();
    }
  }
  return words;
}

}  // namespace

BleuCounts BleuCounts::of(const ScoredSentence& sentence, BleuUnits units) {
  WordNumbers numbers;
  const auto units_of = [&](const std::string& line) {
    return units == BleuUnits::words ? numbered_words(line, numbers) : visible_characters(line);
  };
  const std::u32string hypothesis = units_of(sentence.hypothesis);
  std::vector<std::u32string> references(sentence.references.size());
  std::ranges::transform(sentence.references, references.begin(), units_of);

  const auto distance = [&](const std::u32string& one) {
    return std::pair(std::abs(std::ssize(one) - std::ssize(hypothesis)), one.size());
  };
  BleuCounts counts{.reference_length = std::ssize(*std::ranges::min_element(references, {}, distance))};
  for (size_t order = 0; order < kOrders; ++order) {
    Ngrams allowed;
    for (const std::u32string& reference : references) allowed = either_of(allowed, ngrams_of(reference, order + 1));
    const Ngrams own = ngrams_of(hypothesis, order + 1);
    counts.ngrams[order] = std::ssize(own);
    counts.matches[order] = count_shared(own, allowed);
  }
  return counts;
}

BleuCounts& BleuCounts::operator+=(const BleuCounts& other) {
  for (size_t order = 0; order < kOrders; ++order) {
    ngrams[order] += other.ngrams[order];
    matches[order] += other.matches[order];
  }
  reference_length += other.reference_length;
  return *this;
}

double BleuCounts::sentence_score() const { return score_up_to(kOrders - std::ranges::count(ngrams, 0)); }

double BleuCounts::score_up_to(size_t orders) const {
  if (matches.front() == 0 || ngrams[orders - 1] == 0) return 0;
  double logarithm = std::min(0.0, 1 - static_cast<double>(reference_length) / static_cast<double>(ngrams.front()));
  double stand_in = 1;  // for no matches: a half in the first such order, a quarter in the next
  for (size_t order = 0; order < orders; ++order) {
    if (matches[order] == 0) stand_in /= 2;
    const double matched = matches[order] == 0 ? stand_in : static_cast<double>(matches[order]);
    logarithm += std::log(matched / static_cast<double>(ngrams[order])) / static_cast<double>(orders);
  }
  return 100 * std::exp(logarithm);
}

}  // namespace octavo
