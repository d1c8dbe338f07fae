#include "translate/content/output_words.h"

#include <algorithm>
#include <unordered_set>

#include "text/utf8.h"
#include "translate/content/words.h"

namespace octavo::content {
namespace {

/// With a space at each end of each word.
std::vector<uint64_t> trigrams_of(std::string_view text) {
  constexpr int kBits = 21;
  std::vector<uint64_t> trigrams;
  for (const std::string_view word : split_words(text)) {
    const std::string padded = folded(word) + ' ';
    std::string_view rest = padded;
    uint64_t window = uint64_t{' '} << kBits | take_character(rest);
    while (!rest.empty()) trigrams.push_back(window = (window << kBits | take_character(rest)) & (UINT64_MAX >> 1));
  }
  return trigrams;
}

}  // namespace

bool OutputWord::counts() const { return atom >= 0 || is_term || is_word(text); }

std::vector<double> likeness(std::span<const OutputWord> words, std::string_view phrase) {
  const std::vector<uint64_t> all = trigrams_of(phrase);
  const std::unordered_set<uint64_t> known(all.begin(), all.end());
  std::vector<double> shares;
  shares.reserve(words.size());
  for (const OutputWord& word : words) {
    const std::vector<uint64_t> own = trigrams_of(word.text);
    const auto shared = std::ranges::count_if(own, [&](uint64_t trigram) { return known.contains(trigram); });
    // A compound holds the whole phrase, which is only a part of it.
    shares.push_back(static_cast<double>(shared) /
                     static_cast<double>(std::max<size_t>(std::min(own.size(), known.size() + 1), 1)));
  }
  return shares;
}

std::optional<Range> lost_words(std::span<const OutputWord> words, std::string_view contrast, Range expected,
                                size_t length) {
  // Beyond these, a word that the sentence needs is too often taken.
  constexpr size_t kMostOthersLost = 2;
  constexpr size_t kFarthest = 1;
  const std::vector<double> kept = likeness(words, contrast);
  std::vector<Range> lost;
  for (size_t index = 0; index < words.size(); ++index) {
    const OutputWord& word = words[index];
    if (word.atom >= 0 || word.is_term || !word.counts() || kept[index] >= kLeastLikeness) continue;
    const bool joins = !lost.empty() && lost.back().end == index && word.gap.empty();
    if (joins) {
      ++lost.back().end;
    } else {
      lost.push_back({index, index + 1});
    }
  }
  const auto distance = [&](Range word) {
    return word.end <= expected.first ? expected.first + 1 - word.end
                                      : word.first + 1 - std::min(word.first + 1, expected.end);
  };
  const auto nearest = std::ranges::min_element(lost, {}, distance);
  if (nearest == lost.end() || lost.size() > length + kMostOthersLost || distance(*nearest) > kFarthest) return {};
  const std::span rest(nearest, lost.end());
  Range run{nearest->first, nearest->first};
  for (const Range word : rest.first(std::clamp<size_t>(length, 1, rest.size()))) {
    if (word.first == run.end) run.end = word.end;
  }
  return run;
}

std::optional<Range> heaviest_run(std::span<const double> weights, Range room) {
  std::optional<Range> best;
  double most = 0;
  double sum = 0;
  for (size_t first = room.first, index = room.first; index < room.end; ++index) {
    if (sum <= 0) {
      first = index;
      sum = 0;
    }
    sum += weights[index];
    if (sum <= most) continue;
    most = sum;
    best = {first, index + 1};
  }
  return best;
}

}  // namespace octavo::content
