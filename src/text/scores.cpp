#include "text/scores.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/log.h"
#include "core/random.h"
#include "text/bleu.h"
#include "text/characters.h"
#include "text/chrf.h"
#include "text/nfc.h"
#include "text/utf8.h"

namespace octavo {
namespace {

/// The score of as many sentences as there are, which `pick` chooses by their indices.
template <class Counts, class Pick>
double score_of(const std::vector<Counts>& counts, const Pick& pick) {
  Counts total;
  for (size_t index = 0; index < counts.size(); ++index) total += counts[pick(index)];
  return total.score();
}

template <class Counts>
Score::Interval bootstrap(const std::vector<Counts>& counts, const ScoreOptions& options) {
  std::vector<double> scores(options.resamples);
#pragma omp parallel for
  for (int64_t sample = 0; sample < options.resamples; ++sample) {
    const uint64_t key = random_bits(random_key(options.seed, RandomUse::sampling), sample);
    scores[sample] = score_of(counts, [&](size_t draw) { return random_bits(key, draw) % counts.size(); });
  }
  std::ranges::sort(scores);
  const size_t outside = scores.size() / 40;
  return {scores[outside], scores[scores.size() - 1 - outside]};
}

template <class Count>
Score measure(std::span<const ScoredSentence> sentences, const ScoreOptions& options, std::string_view settings,
              const Count& count) {
  std::vector<decltype(count(sentences[0]))> counts(sentences.size());
  std::ranges::transform(sentences, counts.begin(), count);
  return {.value = score_of(counts, std::identity()),
          .interval = options.resamples > 0 ? std::optional(bootstrap(counts, options)) : std::nullopt,
          .signature = fmt::format("nrefs:{}|{}", sentences[0].references.size(), settings)};
}

/// Whether it loses matches because only some of its texts are in normal form C.
bool mixes_forms(const ScoredSentence& sentence) {
  ScoredSentence composed{to_nfc(sentence.hypothesis)};
  bool differs = false;
  for (const std::string& reference : sentence.references) {
    const bool was_composed = composed.references.emplace_back(to_nfc(reference)) == reference;
    differs |= was_composed != (composed.hypothesis == sentence.hypothesis);
  }
  return differs && ChrfCounts::of(composed).score() > ChrfCounts::of(sentence).score();
}

void warn_of_mixed_forms(std::span<const ScoredSentence> sentences) {
  const auto first = std::ranges::find_if(sentences, mixes_forms);
  if (first == sentences.end()) return;
  warn(
      "sentence {} has accents as characters of their own (NFD) on one side only, which lowers the scores, as in "
      "sacreBLEU; convert the files with `uconv -x nfc`",
      first - sentences.begin() + 1);
}

}  // namespace

Scores score_corpus(std::span<const ScoredSentence> sentences, const ScoreOptions& options) {
  warn_of_mixed_forms(sentences);
  const std::string bleu =
      fmt::format("case:mixed|eff:no|tok:{}|smooth:exp", options.units == BleuUnits::words ? "13a" : "char");
  return {
      measure(sentences, options, bleu, [&](const ScoredSentence& one) { return BleuCounts::of(one, options.units); }),
      measure(sentences, options, "case:mixed|eff:yes|nc:6|nw:0|space:no", ChrfCounts::of), std::ssize(sentences)};
}

bool is_mostly_unspaced(std::span<const ScoredSentence> sentences) {
  int64_t lead = 0;
  for (const ScoredSentence& sentence : sentences) {
    for (std::string_view text = sentence.references[0]; !text.empty();) {
      const char32_t character = take_character(text);
      if (is_letter(character)) lead += is_unspaced(character) ? 1 : -1;
    }
  }
  return lead > 0;
}

}  // namespace octavo
