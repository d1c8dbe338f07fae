#pragma once

// BLEU and chrF of a corpus, from 0 to 100, with sacreBLEU's default settings.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace octavo {

struct ScoredSentence {
  std::string hypothesis;
  std::vector<std::string> references;  ///< at least one, and as many as the other sentences have
};

/// sacreBLEU's `13a`, `char` and `zh`.
enum class BleuUnits : uint8_t { words, characters, chinese };

struct ScoreOptions {
  std::optional<BleuUnits> units;  ///< by default those that suit the references' script
  int64_t resamples = 1000;        ///< 0 for no intervals
  int64_t seed = 0;
};

struct Score {
  struct Interval {
    double low;
    double high;
  };

  double value = 0;
  std::optional<Interval> interval;  ///< holds 95% of the scores of corpora that are drawn from this one
  std::string signature;
};

struct Scores {
  Score bleu;
  Score chrf;
  int64_t sentences = 0;
};

/// Of at least one sentence, in valid UTF-8. Warns where Unicode's normal forms are mixed.
Scores score_corpus(std::span<const ScoredSentence> sentences, const ScoreOptions& options);

/// Whether the references are in a script without spaces between words, such as Chinese, Japanese or Thai.
bool is_mostly_unspaced(std::span<const ScoredSentence> sentences);

}  // namespace octavo
