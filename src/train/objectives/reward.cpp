#include "train/objectives/reward.h"

#include <algorithm>

#include "text/characters.h"
#include "translate/bleu.h"
#include "translate/chrf.h"
#include "translate/languages.h"

namespace octavo {
namespace {

using Measure = double (*)(const Task& task, const ScoredSentence& sentence);

double chrf(const Task& /*task*/, const ScoredSentence& sentence) { return ChrfCounts::of(sentence).score() / 100; }

double bleu(const Task& task, const ScoredSentence& sentence) {
  const bool unspaced = (task.pair && has_no_spaces(task.pair->canonical().to)) || is_mostly_unspaced({&sentence, 1});
  return BleuCounts::of(sentence, unspaced ? BleuUnits::characters : BleuUnits::words).sentence_score() / 100;
}

double exact(const Task& /*task*/, const ScoredSentence& sentence) {
  const auto matches = [&](const std::string& reference) { return trim(reference) == trim(sentence.hypothesis); };
  return std::ranges::any_of(sentence.references, matches) ? 1 : 0;
}

/// Compares an answer with its references.
class BuiltIn final : public Reward {
 public:
  BuiltIn(std::string name, Measure measure) : name_(std::move(name)), measure_(measure) {}

  void check(const Items& items) const override {
    for (const Item& item : items.all) {
      if (!item.task.references.empty()) continue;
      reject(
          "--reward {} needs a reference in every row, and {} has one with none: {:.120}; add a field named reference, "
          "name it with --columns completion=FIELD, or give --target",
          name_, items.inputs[item.input].name, item.task.fields);
    }
  }

  std::vector<double> score(std::span<const Attempt> attempts) override {
    std::vector<double> rewards(attempts.size());
#pragma omp parallel for schedule(dynamic, 16)
    for (size_t index = 0; index < attempts.size(); ++index) {
      const Attempt& attempt = attempts[index];
      rewards[index] = measure_(*attempt.task, {attempt.text, attempt.task->references});
    }
    return rewards;
  }

 private:
  std::string name_;
  Measure measure_;
};

}  // namespace

std::unique_ptr<Reward> Reward::open(const RewardSettings& settings) {
  for (const auto& [name, measure] :
       {std::pair<const char*, Measure>{"chrf", chrf}, {"bleu", bleu}, {"exact", exact}}) {
    if (settings.name == name) return std::make_unique<BuiltIn>(name, measure);
  }
  return open_reward_program(settings);
}

}  // namespace octavo
