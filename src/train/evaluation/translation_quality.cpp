#include "train/evaluation/translation_quality.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "data/example_encoder.h"
#include "data/progress_clock.h"
#include "infer/replica_pool.h"
#include "translate/engine/translation_queue.h"

namespace octavo {
namespace {

LanguagePair pair_of(const TranslationRow& row) { return LanguagePair{row.from, row.to}.canonical(); }

TranslationQuality translate_rows(RequestRunner& engine, const Translator& translator,
                                  std::span<const TranslationRow> rows, TranslateOptions options) {
  TranslationQuality quality;
  TranslationQueue queue(engine, translator);
  options.splitting = Splitting::none;
  const auto add = [&](size_t index) {
    options.pair = pair_of(rows[index]);
    const Guidance& guidance = rows[index].guidance;
    options.formality = translator.follows(kFormalityCue, options.pair) ? guidance.formality : Formality::usual;
    options.context = translator.follows(kContextCue, options.pair) ? guidance.context : "";
    options.glossary = guidance.terms.empty() ? nullptr : std::make_shared<content::Glossary>(guidance.terms);
    try {
      queue.add(rows[index].source, options);
    } catch (const InputError& error) {
      reject("source {}: {}. --context sets the context, and --loss-only leaves out the translations", index + 1,
             error.what());
    }
  };
  const ProgressClock clock;
  translate_each(queue, rows.size(), add, [&](Translated result) {
    quality.translations.push_back(std::move(result.text));
    quality.divided += result.divided > 0 ? 1 : 0;
    quality.unended += result.unended > 0 ? 1 : 0;
    quality.omitted += result.omitted > 0 ? 1 : 0;
    quality.retried += result.retried > 0 ? 1 : 0;
    if (result.failed()) quality.failed.push_back(std::ssize(quality.translations));
  });
  quality.tokens_per_second = static_cast<double>(queue.output_tokens()) / clock.seconds();
  return quality;
}

}  // namespace

size_t warm_up_count(const Backend& backend, size_t count) {
  return std::min<size_t>(count, backend.info().gpu ? 2048 : 1);
}

std::vector<PairQuality> score_pairs(std::span<const TranslationRow> rows, std::span<const std::string> translations,
                                     const ScoreOptions& options) {
  std::vector<PairQuality> pairs;
  std::vector<std::vector<ScoredSentence>> sentences;
  for (size_t row = 0; row < rows.size(); ++row) {
    const LanguagePair pair = pair_of(rows[row]);
    const size_t index = std::ranges::find(pairs, pair, &PairQuality::pair) - pairs.begin();
    if (index == pairs.size()) pairs.push_back({pair});
    sentences.resize(pairs.size());
    sentences[index].push_back({translations[row], {rows[row].target}});
  }
  for (size_t index = 0; index < pairs.size(); ++index) {
    pairs[index].scores = score_corpus(sentences[index], options);
  }
  return pairs;
}

double TranslationQuality::mean(Score Scores::*metric) const {
  double sum = 0;
  for (const PairQuality& one : pairs) sum += (one.scores.*metric).value;
  return sum / static_cast<double>(pairs.size());
}

std::vector<TranslationRow> translation_rows(const EvaluationJob& job) {
  std::vector<TranslationRow> rows;
  std::set<uint64_t> taken;
  for (const Input& input : job.translated_inputs) {
    read_rows(input, [&](DataRow row, const RowReader& /*reader*/) {
      auto* pair = std::get_if<TranslationRow>(&row);
      if (pair == nullptr) return;
      const uint64_t source = text_hash(pair->source);
      if (!job.held_out || (job.held_out->has_source(source) && taken.insert(source).second))
        rows.push_back(std::move(*pair));
    });
  }
  return rows;
}

TranslationQuality measure_translations(Backend& backend, const ModelFolder& folder, const Numerics& numerics,
                                        const EvaluationJob& job, std::span<const TranslationRow> rows,
                                        const QualityOptions& options, const Mesh& mesh) {
  if (job.translation.pairs.empty()) note("The model is not trained to translate, so it is only prompted to.");
  TranslationQuality quality;
  const auto translate = [&](std::span<const TranslationRow> some) {
    Engine engine(backend, folder, numerics, options.engine, mesh);
    const Translator translator(folder, engine.limits(), job.tokenizer, job.translation);
    pool_engines(engine, mesh,
                 [&](RequestRunner& all) { quality = translate_rows(all, translator, some, options.search); });
  };
  if (options.timed) translate(rows.first(warm_up_count(backend, rows.size())));
  translate(rows);
  if (!mesh.all.ranks().leads()) return quality;
  if (quality.divided > 0)
    warn("translated {} in parts, as too long for the model", format_count(quality.divided, "source"));
  if (quality.unended > 0)
    warn("{} reached the length limit without ending", format_count(quality.unended, "translation"));
  if (quality.omitted > 0) warn("the model wrote nothing for {}", format_count(quality.omitted, "source"));
  if (!quality.failed.empty()) {
    warn("these sources failed in a second search too, and are scored as they stand: {}", list_numbers(quality.failed));
  }
  quality.pairs = score_pairs(rows, quality.translations, options.scoring);
  return quality;
}

}  // namespace octavo
