#include "train/objectives/reward.h"

#include <algorithm>

#include "text/characters.h"
#include "translate/bleu.h"
#include "translate/chrf.h"
#include "translate/languages.h"

namespace octavo {
namespace {

ScoredSentence scored(const Attempt& attempt) { return {attempt.text, attempt.task->references}; }

double chrf(const Attempt& attempt) { return ChrfCounts::of(scored(attempt)).score() / 100; }

double bleu(const Attempt& attempt) {
  const ScoredSentence sentence = scored(attempt);
  const std::optional<LanguagePair>& pair = attempt.task->pair;
  const bool unspaced = (pair && has_no_spaces(pair->canonical().to)) || is_mostly_unspaced({&sentence, 1});
  return BleuCounts::of(sentence, unspaced ? BleuUnits::characters : BleuUnits::words).sentence_score() / 100;
}

double exact(const Attempt& attempt) {
  const auto matches = [&](const std::string& reference) { return trim(reference) == trim(attempt.text); };
  return std::ranges::any_of(attempt.task->references, matches) ? 1 : 0;
}

struct Measure {
  std::string_view name;
  double (*of)(const Attempt& attempt);
};

constexpr auto kMeasures =
    std::to_array<Measure>({{"chrf", chrf}, {"bleu", bleu}, {"exact", exact}, {"kept", share_kept}});

void require_references(std::string_view name, const Items& items) {
  for (const Item& item : items.all) {
    if (!item.task.references.empty()) continue;
    reject(
        "--reward {} needs a reference in every row, and {} has one with none: {:.120}; add a field named reference, "
        "name it with --columns completion=FIELD, or give --target",
        name, items.inputs[item.input].name, item.task.fields);
  }
}

void require_things_to_keep(const Items& items) {
  const auto translates = [](const Task& task) { return task.pair.has_value(); };
  if (std::ranges::all_of(items.all, translates, &Item::task) &&
      std::ranges::any_of(items.all, has_things_to_keep, &Item::task))
    return;
  reject(
      "--reward kept needs sources to translate, some of them with tags, placeholders or a field `terms`; add those to "
      "{}",
      items.inputs.front().name);
}

/// The mean of some measures.
class BuiltIn final : public Reward {
 public:
  explicit BuiltIn(std::vector<Measure> measures) : measures_(std::move(measures)) {}

  void check(const Items& items) const override {
    for (const Measure& measure : measures_)
      measure.of == share_kept ? require_things_to_keep(items) : require_references(measure.name, items);
  }

  std::vector<double> score(std::span<const Attempt> attempts) override {
    std::vector<double> rewards(attempts.size());
#pragma omp parallel for schedule(dynamic, 16)
    for (size_t index = 0; index < attempts.size(); ++index) {
      for (const Measure& measure : measures_)
        rewards[index] += measure.of(attempts[index]) / static_cast<double>(measures_.size());
    }
    return rewards;
  }

 private:
  std::vector<Measure> measures_;
};

}  // namespace

std::unique_ptr<Reward> Reward::open(const RewardSettings& settings) {
  std::vector<Measure> measures;
  std::string_view names = settings.name;
  do {
    const auto* found = std::ranges::find(kMeasures, take_until(names, '+'), &Measure::name);
    if (found == kMeasures.end()) return open_reward_program(settings);
    measures.push_back(*found);
  } while (!names.empty());
  return std::make_unique<BuiltIn>(std::move(measures));
}

}  // namespace octavo
