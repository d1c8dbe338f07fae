#include "translate/bleu.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "text/characters.h"
#include "text/utf8.h"
#include "translate/ngrams.h"

namespace octavo {
namespace {

using WordNumbers = std::unordered_map<std::u32string, char32_t>;

std::u32string numbered_words(std::string_view spaced, WordNumbers& numbers) {
  std::u32string words;
  std::u32string word;
  for (std::string_view rest = spaced; !rest.empty();) {
    if (const char32_t character = take_character(rest); !is_python_space(character)) {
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
  const auto ngrams_of = [&](const std::string& line) {
    if (units == BleuUnits::characters) return Ngrams(visible_characters(line), kOrders);
    return Ngrams(numbered_words(units == BleuUnits::chinese ? spaced_as_zh(line) : spaced_as_13a(line), numbers),
                  kOrders);
  };
  const Ngrams hypothesis = ngrams_of(sentence.hypothesis);
  std::vector<Ngrams> references;
  std::ranges::transform(sentence.references, std::back_inserter(references), ngrams_of);

  const auto distance = [&](const Ngrams& one) {
    return std::pair(std::abs(one.count(1) - hypothesis.count(1)), one.count(1));
  };
  BleuCounts counts{.reference_length = std::ranges::min_element(references, {}, distance)->count(1)};
  for (size_t order = 0; order < kOrders; ++order) {
    counts.ngrams[order] = hypothesis.count(order + 1);
    counts.matches[order] = hypothesis.count_shared(references, order + 1);
  }
  return counts;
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
