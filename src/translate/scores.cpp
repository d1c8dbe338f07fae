#include "translate/scores.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "core/log.h"
#include "core/random.h"
#include "text/characters.h"
#include "text/nfc.h"
#include "text/utf8.h"
#include "translate/bleu.h"
#include "translate/chrf.h"

namespace octavo {
namespace {

/// Both scores' counts, which are all integers that add up over sentences.
struct Counts {
  BleuCounts bleu;
  ChrfCounts chrf;
};

constexpr size_t kCountsWidth = sizeof(Counts) / sizeof(int64_t);
using CountsRow = std::array<int64_t, kCountsWidth>;

Counts counts_at(const double* sums) {
  CountsRow row{};
  std::transform(sums, sums + kCountsWidth, row.begin(), [](double sum) { return static_cast<int64_t>(sum); });
  return std::bit_cast<Counts>(row);
}

/// A row of counts for each sentence.
std::vector<double> count_sentences(std::span<const ScoredSentence> sentences, BleuUnits units) {
  std::vector<double> counts(sentences.size() * kCountsWidth);
#pragma omp parallel for schedule(dynamic, 64)
  for (size_t index = 0; index < sentences.size(); ++index) {
    const Counts own{BleuCounts::of(sentences[index], units), ChrfCounts::of(sentences[index])};
    std::ranges::copy(std::bit_cast<CountsRow>(own), &counts[index * kCountsWidth]);
  }
  return counts;
}

/// The bootstrap: for each resample, a row of sums over as many sentences as there are, sampled with replacement.
/// Fetching each sampled sentence would miss the cache once the corpus outgrows it. So a resample first notes how often
/// it has each sentence, and one pass in order then serves several resamples.
std::vector<double> resampled_sums(std::span<const double> counts, int64_t resamples, int64_t seed) {
  constexpr int64_t kResamplesPerPass = 8;
  const size_t sentences = counts.size() / kCountsWidth;
  std::vector<double> sums(resamples * kCountsWidth);
#pragma omp parallel for
  for (int64_t first = 0; first < resamples; first += kResamplesPerPass) {
    const auto passing = static_cast<size_t>(std::min(kResamplesPerPass, resamples - first));
    std::vector<uint8_t> times(passing * sentences);  // the chance of 256 is below 1 in 256!
    for (size_t sample = 0; sample < passing; ++sample) {
      const uint64_t key = random_bits(random_key(seed, RandomUse::sampling), first + sample);
      uint8_t* own = &times[sample * sentences];
      for (size_t pick = 0; pick < sentences; ++pick) ++own[random_bits(key, pick) % sentences];
    }
    std::vector<double> totals(passing * kCountsWidth);
    for (size_t sentence = 0; sentence < sentences; ++sentence) {
      for (size_t sample = 0; sample < passing; ++sample) {
        const double weight = times[sample * sentences + sentence];
        for (size_t at = 0; at < kCountsWidth; ++at)
          totals[sample * kCountsWidth + at] += weight * counts[sentence * kCountsWidth + at];
      }
    }
    std::ranges::copy(totals, &sums[first * kCountsWidth]);
  }
  return sums;
}

std::optional<Score::Interval> interval_of(std::vector<double> scores) {
  if (scores.empty()) return std::nullopt;
  std::ranges::sort(scores);
  const size_t outside = scores.size() / 40;
  return Score::Interval{scores[outside], scores[scores.size() - 1 - outside]};
}

/// The letters of the first references, by how BLEU must divide their script.
struct ScriptCounts {
  int64_t han = 0;
  int64_t kana = 0;
  int64_t southeast = 0;  ///< Thai, Lao, Tibetan, Myanmar and Khmer
  int64_t words = 0;      ///< runs of any other letters
  bool in_word = false;

  void add(char32_t letter) {
    const bool was_in_word = std::exchange(in_word, false);
    if (!is_letter(letter)) return;
    const auto within = [&](char32_t first, char32_t last) { return letter >= first && letter <= last; };
    const bool is_kana = within(0x3041, 0x30ff) || within(0xff66, 0xff9f);
    const bool is_southeast = within(0xe00, 0x109f) || within(0x1780, 0x17ff);
    const bool is_han = is_unspaced(letter) && !within(0xff01, 0xff65);
    in_word = !is_kana && !is_southeast && !is_han;
    if (!in_word || !was_in_word) ++(is_kana ? kana : is_southeast ? southeast : is_han ? han : words);
  }
};

BleuUnits suited_units(std::span<const ScoredSentence> sentences) {
  ScriptCounts letters;
  for (const ScoredSentence& sentence : sentences) {
    for (std::string_view text = sentence.references[0]; !text.empty();) letters.add(take_character(text));
    letters.add(' ');
  }
  // A word is about one and a half ideographs, three kana, or six letters of Thai.
  if (4 * letters.han + 2 * letters.kana + letters.southeast <= 6 * letters.words) return BleuUnits::words;
  return letters.han > 10 * letters.kana + letters.southeast ? BleuUnits::chinese : BleuUnits::characters;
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
  const BleuUnits units = options.units ? *options.units : suited_units(sentences);
  const std::vector<double> counts = count_sentences(sentences, units);
  std::array<double, kCountsWidth> sums{};
  for (size_t at = 0; at < counts.size(); ++at) sums[at % kCountsWidth] += counts[at];
  const Counts total = counts_at(sums.data());

  const std::vector<double> resampled = resampled_sums(counts, options.resamples, options.seed);
  std::vector<double> bleus;
  std::vector<double> chrfs;
  for (size_t at = 0; at < resampled.size(); at += kCountsWidth) {
    const Counts sample = counts_at(&resampled[at]);
    bleus.push_back(sample.bleu.score());
    chrfs.push_back(sample.chrf.score());
  }
  const std::string shared = fmt::format("nrefs:{}|case:mixed|", sentences[0].references.size());
  const char* tokenizer = units == BleuUnits::words ? "13a" : units == BleuUnits::chinese ? "zh" : "char";
  return {{total.bleu.score(), interval_of(bleus), fmt::format("{}eff:no|tok:{}|smooth:exp", shared, tokenizer)},
          {total.chrf.score(), interval_of(chrfs), shared + "eff:yes|nc:6|nw:0|space:no"},
          std::ssize(sentences)};
}

bool is_mostly_unspaced(std::span<const ScoredSentence> sentences) {
  return suited_units(sentences) != BleuUnits::words;
}

}  // namespace octavo
