#include "train/objectives/objective.h"
#include "train/objectives/policy_loss.h"
#include "train/objectives/rollout_engine.h"
#include "train/objectives/rollouts.h"

namespace octavo {
namespace {

/// The samples that one or more steps learn from.
struct Experience {
  struct Choice {
    double advantage;
    float sampled;
    float old = NAN;  ///< until a step has seen it
  };

  Experience(std::span<const Rollout> rollouts, int64_t samples, const BatchShape& shape, const Ranks& readers) {
    std::vector<double> advantages(rollouts.size());
    std::ranges::transform(rollouts, advantages.begin(), &Rollout::reward);
    for (size_t first = 0; first < rollouts.size(); first += samples)
      to_advantages(std::span(advantages).subspan(first, samples));
    for (size_t index = 0; index < rollouts.size(); ++index) {
      const Rollout& rollout = rollouts[index];
      std::vector<int32_t> ids = rollout.item->prompt();
      for (const Token& token : rollout.tokens) ids.push_back(token.id);
      batch_with_room(batches, shape, std::ssize(ids) - 1, 1).add_answered(ids, rollout.item->prompt().size());
      choices.resize(batches.size());
      for (const Token& token : rollout.tokens) choices.back().push_back({advantages[index], token.log_probability});
      tokens += static_cast<double>(rollout.tokens.size());
    }
    tokens = readers.sum(tokens);
  }

  std::vector<Batch> batches;
  std::vector<std::vector<Choice>> choices;  ///< for each of their predictions
  double tokens = 0;                         ///< of all ranks
};

Figures figures_of(std::span<const Rollout> rollouts, const Ranks& readers) {
  double reward = 0;
  double tokens = 0;
  double surprise = 0;
  for (const Rollout& rollout : rollouts) {
    reward += rollout.reward;
    tokens += static_cast<double>(rollout.tokens.size());
    for (const Token& token : rollout.tokens) surprise -= token.log_probability;
  }
  auto count = static_cast<double>(rollouts.size());
  readers.sum_each({&reward, &tokens, &surprise, &count});
  return {{"reward", reward / count}, {"length", tokens / count}, {"entropy", surprise / tokens}};
}

class Grpo final : public Objective {
 public:
  explicit Grpo(const Parts& parts)
      : parts_(parts),
        settings_(parts.settings.objective),
        job_(parts.job),
        reward_(Reward::open(settings_.rollouts.reward)) {}

  void start(const SavedScales& scales) override {
    engine_ = RolloutEngine(parts_.settings, parts_.initial, job_.shape)
                  .open(parts_.trainer.backend(), parts_.trainer.model(), job_.tokenizer);
    const Experience sample(sample_rollouts(job_.state.step + 1), settings_.rollouts.samples, job_.shape,
                            parts_.readers());
    // An advantage stays below the root of the number of samples.
    parts_.trainer.start(sample.batches.front(), scales, std::sqrt(settings_.rollouts.samples) / sample.tokens);
  }

  Submitted submit(int64_t step) override {
    if (!experience_ || (step - 1) % settings_.reuse == 0) {
      std::vector<Rollout> rollouts = sample_rollouts(step);
      figures_ = judge_together(rollouts);
      experience_.emplace(rollouts, settings_.rollouts.samples, job_.shape, parts_.readers());
    }
    Experience& experience = *experience_;
    double loss = 0;
    double gap = 0;
    double clipped = 0;
    parts_.trainer.submit(step, job_.rates.at(step), experience.batches, [&](size_t index, std::span<float> values) {
      auto value = values.begin();
      for (Experience::Choice& choice : experience.choices[index]) {
        if (std::isnan(choice.old)) choice.old = *value;
        const PolicyTerm term({*value, choice.old, choice.sampled}, choice.advantage, settings_.clip_ratio,
                              settings_.importance_cap);
        loss += term.loss;
        gap += std::abs(choice.old - choice.sampled);
        clipped += term.is_clipped ? 1 : 0;
        *value++ = static_cast<float>(term.gradient() / experience.tokens);
      }
    });
    parts_.readers().sum_each({&loss, &gap, &clipped});
    Figures figures = figures_;
    figures.insert(figures.end(), {{"logprob_gap", gap / experience.tokens}, {"clipped", clipped / experience.tokens}});
    return {flops_of(parts_, experience.batches), loss / experience.tokens, figures};
  }

  std::optional<Evaluation> validate(const std::function<bool()>& give_up) override {
    engine_->refresh();
    const int64_t at_once = parts_.readers().largest(engine_->limits().sequences) * parts_.readers().size();
    std::vector<Rollout> all;
    std::vector<const Item*> items;
    for (const Item& item : job_.valid_items->all) {
      items.push_back(&item);
      if (std::ssize(items) < at_once && &item != &job_.valid_items->all.back()) continue;
      if (give_up()) return {};
      std::ranges::move(answer(sampler(1, 0), std::exchange(items, {}), 0), std::back_inserter(all));
    }
    Figures figures = judge_together(all);
    figures.pop_back();  // greedy answers say nothing of the entropy
    return Evaluation{-figures.front().second, 0, NAN, figures};
  }

 private:
  Sampler sampler(int64_t samples, double temperature) const {
    return {job_.tokenizer, job_.config.end_tokens, settings_.rollouts.max_tokens, samples, temperature};
  }

  /// The engine's logits are divided by the temperature already.
  std::vector<Rollout> sample_rollouts(int64_t step) {
    const int64_t round = (step - 1) / settings_.reuse + 1;
    engine_->refresh();
    return answer(sampler(settings_.rollouts.samples, 1), items_of(job_, round),
                  random_bits(random_key(job_.state.seed, RandomUse::sampling), round));
  }

  /// To this rank's share of the items. An answer does not depend on the number of ranks.
  std::vector<Rollout> answer(const Sampler& how, std::span<const Item* const> items, uint64_t key) {
    const int64_t earlier = parts_.readers().share_of(std::ssize(items)).first * how.samples;
    std::vector<Rollout> rollouts;
    parts_.readers().fail_together<OutputNotFinite>(
        [&] { rollouts = how.run(*engine_, own_share(parts_, items), key_after(key, earlier)); });
    return rollouts;
  }

  /// A reward program has a time limit of its own.
  Figures judge_together(std::span<Rollout> rollouts) {
    const Watchdog::Patience patience;
    parts_.readers().fail_together<RewardFailure>([&] {
      if (!rollouts.empty()) judge(rollouts, *reward_);
    });
    return figures_of(rollouts, parts_.readers());
  }

  Parts parts_;
  const ObjectiveSettings& settings_;
  const TrainingJob& job_;
  std::unique_ptr<Reward> reward_;
  std::unique_ptr<Engine> engine_;
  std::optional<Experience> experience_;
  Figures figures_;  ///< of that
};

}  // namespace

std::unique_ptr<Objective> open_grpo(const Objective::Parts& parts) { return std::make_unique<Grpo>(parts); }

}  // namespace octavo
