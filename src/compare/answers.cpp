#include "compare/answers.h"

#include <utility>

#include "core/statistics.h"
#include "data/progress_clock.h"
#include "text/characters.h"
#include "text/utf8.h"
#include "train/evaluation/translation_quality.h"
#include "train/objectives/objective.h"

namespace octavo {
namespace {

constexpr size_t kShown = 12;
constexpr int64_t kUnscoredTokens = 48;
constexpr int64_t kBatchTokens = 2048;
constexpr int64_t kBatchDocuments = 256;
constexpr int64_t kMostPlaces = 2048;
constexpr int64_t kMostLogProbabilities = int64_t{1} << 26;

/// `measure` gets the first of some items and their count.
Measured measure_in_parts(int64_t count, const std::function<double(int64_t, int64_t)>& measure) {
  Measured result{measure(0, count)};
  const int64_t parts = std::min(kDataParts, count);
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = count * part / parts;
    result.parts.push_back(measure(first, count * (part + 1) / parts - first));
  }
  return result;
}

Measured mean_in_parts(std::span<const double> values) {
  return measure_in_parts(std::ssize(values),
                          [&](int64_t first, int64_t count) { return mean_of(values.subspan(first, count)); });
}

std::vector<int32_t> joined(const Question& question) {
  std::vector<int32_t> ids = question.prompt;
  ids.insert(ids.end(), question.answer.begin(), question.answer.end());
  return ids;
}

struct Packed {
  BatchShape shape{kBatchTokens, 1, kBatchDocuments, false};
  std::vector<Batch> batches;

  /// One without an answer has its prompt predicted.
  explicit Packed(std::span<const Question> questions) {
    for (const Question& question : questions)
      shape.longest = std::max(shape.longest, std::ssize(joined(question)) - 1);
    shape.tokens = std::max(shape.tokens, shape.longest);
    for (const Question& question : questions) {
      const std::vector<int32_t> ids = joined(question);
      if (ids.size() < 2) continue;
      batch_with_room(batches, shape, std::ssize(ids) - 1, 1)
          .add_answered(ids, question.answer.empty() ? 1 : question.prompt.size());
    }
  }
};

Measured measure_loss(const EvaluatedModel& model, const EvaluationJob& job) {
  const LoadedPass loaded = model.load(job.shape);
  std::vector<double> losses;
  for (int64_t row = 0; row < job.data.loader.sizes().rows; row += job.rows) {
    for (const float value : loaded.pass.log_probabilities(loaded.context, job.data.loader.in_order(row, job.rows)))
      losses.push_back(-value);
  }
  return mean_in_parts(losses);
}

Measured measure_choices(const EvaluatedModel& model, const EvalSuite& suite) {
  std::vector<Question> endings;
  for (const ScoredChoices& question : suite.choices)
    endings.insert(endings.end(), question.endings.begin(), question.endings.end());
  const Packed packed(endings);
  const LoadedPass loaded = model.load(packed.shape);
  std::vector<float> values;
  for (const Batch& batch : packed.batches)
    std::ranges::copy(loaded.pass.log_probabilities(loaded.context, batch), std::back_inserter(values));
  std::vector<double> right;
  auto next = values.begin();
  for (const ScoredChoices& question : suite.choices) {
    std::vector<double> sums;
    for (const Question& ending : question.endings) {
      sums.push_back(std::accumulate(next, next + std::ssize(ending.answer), 0.0));
      next += std::ssize(ending.answer);
    }
    right.push_back(std::cmp_equal(std::ranges::max_element(sums) - sums.begin(), question.answer) ? 100 : 0);
  }
  return mean_in_parts(right);
}

void to_log_probabilities(std::span<float> logits) {
  const float highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  for (float& logit : logits) logit -= highest + static_cast<float>(std::log(total));
}

Distributions distributions_of(const EvaluatedModel& model, const EvalSuite& suite) {
  const int64_t vocabulary = model.folder.config().vocabulary;
  const int64_t most = std::min(kMostPlaces, kMostLogProbabilities / vocabulary);
  std::vector<Question> questions;
  int64_t places = 0;
  for (Question question : suite.questions) {
    question.answer.resize(std::min<size_t>(question.answer.size(), 64));  // so that many documents have a say
    places += std::ssize(question.answer.empty() ? question.prompt : question.answer);
    questions.push_back(std::move(question));
    if (places >= most) break;
  }
  const Packed packed(questions);
  const LoadedPass loaded = model.load(packed.shape);
  Distributions result{vocabulary};
  for (const Batch& batch : packed.batches) {
    const int64_t room = most - std::ssize(result.values) / vocabulary;
    std::ranges::copy(loaded.pass.logits(loaded.context, batch, room), std::back_inserter(result.values));
  }
  for (size_t first = 0; first < result.values.size(); first += vocabulary) {
    to_log_probabilities(std::span(result.values).subspan(first, vocabulary));
  }
  return result;
}

/// Spread over all, since data is often sorted.
std::vector<size_t> places_to_show(size_t count) {
  std::vector<size_t> places(std::min(kShown, count));
  for (size_t i = 0; i < places.size(); ++i) places[i] = i * count / places.size();
  return places;
}

void translate(const EvaluatedModel& model, const EvalSuite& suite, Answers& answers) {
  const std::span rows(suite.translations);
  const QualityOptions options{.scoring = {.resamples = 0}, .timed = true};
  const TranslationQuality quality =
      measure_translations(model.backend, model.folder, model.numerics, suite.job.value(), rows, options, model.mesh);
  if (!model.mesh.all.ranks().leads()) return;
  for (const auto& [name, metric] : {std::pair{"bleu", &Scores::bleu}, {"chrf", &Scores::chrf}}) {
    answers.scores[name] = measure_in_parts(std::ssize(rows), [&, member = metric](int64_t first, int64_t count) {
      const auto some = std::span(quality.translations).subspan(first, count);
      return TranslationQuality{score_pairs(rows.subspan(first, count), some, options.scoring)}.mean(member);
    });
  }
  for (const size_t i : places_to_show(rows.size())) {
    answers.outputs.push_back({rows[i].source, rows[i].target, quality.translations[i]});
  }
  answers.tokens_per_second = quality.tokens_per_second;
}

void generate(const EvaluatedModel& model, const EvalSuite& suite, Answers& answers) {
  std::vector<const Question*> asked;
  std::vector<Request> requests;
  int64_t context = 2;
  for (const Question& question : suite.questions) {
    if (question.references.empty() && asked.size() >= kShown) continue;
    // An answer that is much longer than the right ones cannot be right.
    int64_t length = question.references.empty() ? kUnscoredTokens : 0;
    for (const std::string& text : question.references)
      length = std::max(length, 2 * std::ssize(suite.tokenizer.encode_plain(text)) + 8);
    length = std::min(length, model.folder.config().context - std::ssize(question.prompt));
    if (length < 1) continue;
    asked.push_back(&question);
    requests.push_back({question.prompt, length, suite.end_tokens});
    context = std::max(context, std::ssize(question.prompt) + length);
  }
  const auto new_engine = [&] {
    return Engine(model.backend, model.folder, model.numerics, {.context = context}, model.mesh);
  };
  const auto first = std::span(requests).first(warm_up_count(model.backend, requests.size()));
  new_engine().run({first.begin(), first.end()});
  Engine engine = new_engine();
  const ProgressClock clock;
  const std::vector<Update> updates = engine.run(std::move(requests));
  const double seconds = clock.seconds();
  double tokens = 0;
  std::vector<double> right;
  const std::vector<size_t> shown = places_to_show(updates.size());
  for (size_t i = 0; i < updates.size(); ++i) {
    std::vector<int32_t> ids(updates[i].tokens.size());
    std::ranges::transform(updates[i].tokens, ids.begin(), &Token::id);
    tokens += static_cast<double>(ids.size());
    const std::string text = suite.text_of(ids);
    const auto& [prompt, answer, references] = *asked[i];
    const auto matches = [&](const std::string& reference) { return trim(reference) == trim(text); };
    if (!references.empty()) right.push_back(std::ranges::any_of(references, matches) ? 100 : 0);
    if (!std::ranges::binary_search(shown, i)) continue;
    const auto start = std::span(answer).first(std::min<size_t>(answer.size(), kUnscoredTokens));
    answers.outputs.push_back({replace_invalid_utf8(suite.tokenizer.decode(prompt)),
                               references.empty() ? suite.text_of(start) : references.front(), text});
  }
  if (!right.empty()) answers.scores["exact_match"] = mean_in_parts(right);
  answers.tokens_per_second = tokens / seconds;
}

}  // namespace

Agreement agreement_of(const Distributions& first, const Distributions& second) {
  if (first.values.empty() || first.vocabulary != second.vocabulary || first.values.size() != second.values.size())
    return {};
  Agreement sum{0, 0};
  for (size_t start = 0; start < first.values.size(); start += first.vocabulary) {
    const auto one = std::span(first.values).subspan(start, first.vocabulary);
    const auto other = std::span(second.values).subspan(start, first.vocabulary);
    sum.same_choice +=
        std::ranges::max_element(one) - one.begin() == std::ranges::max_element(other) - other.begin() ? 1 : 0;
    for (size_t id = 0; id < one.size(); ++id) sum.divergence += std::exp(one[id]) * (one[id] - other[id]);
  }
  const double places = static_cast<double>(first.values.size()) / static_cast<double>(first.vocabulary);
  return {sum.same_choice / places, sum.divergence / places};
}

Answers run_suite(const EvaluatedModel& model, const EvalSuite& suite, bool with_loss) {
  Answers answers;
  if (with_loss && suite.job) answers.scores["loss"] = measure_loss(model, *suite.job);
  if (!suite.choices.empty()) answers.scores["choice_accuracy"] = measure_choices(model, suite);
  if (suite.questions.empty()) return answers;
  answers.distributions = distributions_of(model, suite);
  (suite.translations.empty() ? generate : translate)(model, suite, answers);
  return answers;
}

}  // namespace octavo
