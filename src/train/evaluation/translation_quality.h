#pragma once

// Translating the pairs among the data of `octavo eval`, and scoring the result.

#include "infer/engine.h"
#include "train/evaluation/evaluation_job.h"
#include "translate/engine/translator.h"
#include "translate/scores.h"

namespace octavo {

struct QualityOptions {
  EngineSettings engine;
  TranslateOptions search;  ///< its beams and length penalty
  ScoreOptions scoring;
  bool timed = false;  ///< another engine first translates some rows, to warm up
};

/// Of so many, how many to answer before the timing starts. A GPU loads the kernels for each size of step at their
/// first use, which can take several times as long as a short test.
size_t warm_up_count(const Backend& backend, size_t count);

struct PairQuality {
  LanguagePair pair;
  Scores scores;
};

struct TranslationQuality {
  std::vector<PairQuality> pairs;         ///< in the order in which they first occur
  std::vector<std::string> translations;  ///< in the order of the data
  int64_t divided = 0;                    ///< translations, as in Translated
  int64_t unended = 0;
  int64_t omitted = 0;
  int64_t retried = 0;
  std::vector<int64_t> failed;   ///< the numbers, from 1, of those that are unended or omitted
  double tokens_per_second = 0;  ///< that the model wrote

  /// Over the pairs, each of which counts alike.
  double mean(Score Scores::*metric) const;
};

std::vector<PairQuality> score_pairs(std::span<const TranslationRow> rows, std::span<const std::string> translations,
                                     const ScoreOptions& options);

/// The translations among the job's examples.
std::vector<TranslationRow> translation_rows(const EvaluationJob& job);

/// Loads the model into an engine. A source is translated whole, unless it is too long for the model. Only the
/// leader gets the result.
TranslationQuality measure_translations(Backend& backend, const ModelFolder& folder, const Numerics& numerics,
                                        const EvaluationJob& job, std::span<const TranslationRow> rows,
                                        const QualityOptions& options, const Mesh& mesh);

}  // namespace octavo
