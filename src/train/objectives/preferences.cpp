// DPO and CPO.
//
// DPO's reference is the model that the run starts from. The trainer itself scores every pair with it before the first
// step, so no second model takes memory, and the first step's two margins are equal even in FP8.

#include <cmath>
#include <numeric>

#include "core/log.h"
#include "data/progress_clock.h"
#include "train/objectives/objective.h"

namespace octavo {
namespace {

int64_t answer_tokens(const MarkedIds& document) {
  return std::count(document.is_answer.begin(), document.is_answer.end(), true);
}

/// The log-probabilities of one pair's answers.
struct Scored {
  const Item* item;
  std::span<float> chosen;
  std::span<float> rejected;

  double margin() const {
    return std::accumulate(chosen.begin(), chosen.end(), 0.0) - std::accumulate(rejected.begin(), rejected.end(), 0.0);
  }
};

/// This rank's share of some pairs, in micro-batches.
struct Packed {
  Packed(const Objective::Parts& parts, std::span<const Item* const> all) : pairs(std::ssize(all)) {
    for (const Item* item : own_share(parts, all)) {
      item->add_to(batch_with_room(batches, parts.job.shape, item->tokens(), 2));
      items.resize(batches.size());
      items.back().push_back(item);
    }
    for (const Item* item : all) chosen_tokens += answer_tokens(item->documents[0]);
  }

  std::vector<Scored> divide(size_t index, std::span<float> values) const {
    std::vector<Scored> scored;
    for (const Item* item : items[index]) {
      const int64_t chosen = answer_tokens(item->documents[0]);
      const int64_t rejected = answer_tokens(item->documents[1]);
      scored.push_back({item, values.first(chosen), values.subspan(chosen, rejected)});
      values = values.subspan(chosen + rejected);
    }
    return scored;
  }

  std::vector<Batch> batches;
  std::vector<std::vector<const Item*>> items;
  int64_t pairs;  ///< of all ranks, like the next
  int64_t chosen_tokens = 0;
};

/// The loss over a step or a validation, as its pairs come.
struct Tally {
  double beta;
  double pairs;
  double entropy_weight;  ///< of each chosen token
  double loss = 0;
  double margin = 0;
  double accuracy = 0;

  /// Replaces the log-probabilities with the loss's gradient in them.
  void add(const Scored& pair, double reference) {
    const double logit = beta * (pair.margin() - reference);
    loss += (std::max(-logit, 0.0) + std::log1p(std::exp(-std::abs(logit)))) / pairs;
    loss -= entropy_weight * std::accumulate(pair.chosen.begin(), pair.chosen.end(), 0.0);
    margin += logit / pairs;
    accuracy += logit > 0 ? 1 / pairs : 0;
    const double slope = beta / (1 + std::exp(logit)) / pairs;
    std::ranges::fill(pair.chosen, static_cast<float>(-slope - entropy_weight));
    std::ranges::fill(pair.rejected, static_cast<float>(slope));
  }

  void sum_over(const Ranks& ranks) { ranks.sum_each({&loss, &margin, &accuracy}); }

  Figures figures() const { return {{"margin", margin}, {"accuracy", accuracy}}; }
};

class Preferences final : public Objective {
 public:
  explicit Preferences(const Parts& parts) : parts_(parts), job_(parts.job), trainer_(parts.trainer) {
    if (job_.valid_items) {
      for (const Item& item : job_.valid_items->all) valid_.push_back(&item);
    }
    if (has_reference()) score_reference();
  }

  void start(const SavedScales& scales) override { rehearse(job_.state.step + 1, scales); }

  /// Against its own reference, the first model's loss is log 2 on every pair.
  std::optional<double> headroom() override { return has_reference() ? std::optional(0.0) : std::nullopt; }

  Submitted submit(int64_t step) override {
    const Packed packed(parts_, items_of(job_, step));
    Tally tally = new_tally(packed);
    trainer_.submit(step, job_.rates.at(step), packed.batches, [&](size_t index, std::span<float> values) {
      for (const Scored& pair : packed.divide(index, values)) tally.add(pair, reference_of(pair.item));
    });
    tally.sum_over(parts_.readers());
    return {flops_of(parts_, packed.batches), tally.loss, tally.figures()};
  }

  std::optional<Evaluation> validate(const std::function<bool()>& give_up) override {
    const Packed packed(parts_, valid_);
    Tally tally = new_tally(packed);
    if (!score(packed, give_up, [&](const Scored& pair) { tally.add(pair, reference_of(pair.item)); })) return {};
    tally.sum_over(parts_.readers());
    return Evaluation{tally.loss, job_.valid->total(&InputReport::trained_tokens), NAN, tally.figures()};
  }

 private:
  bool has_reference() const { return parts_.settings.objective.kind == ObjectiveKind::dpo; }
  double reference_of(const Item* item) const { return has_reference() ? references_[number_of(item)] : 0; }

  /// Those for validation come after the others.
  size_t number_of(const Item* item) const {
    const bool is_valid = !valid_.empty() && !std::less()(item, valid_.front()) && !std::less()(valid_.back(), item);
    return is_valid ? job_.items->all.size() + (item - valid_.front()) : item - job_.items->all.data();
  }

  Tally new_tally(const Packed& packed) const {
    return {parts_.settings.objective.beta, static_cast<double>(packed.pairs),
            has_reference() ? 0 : 1 / static_cast<double>(packed.chosen_tokens)};
  }

  /// Returns false if it gave up.
  bool score(const Packed& packed, const std::function<bool()>& give_up,
             const std::function<void(const Scored&)>& take) const {
    const Context context = trainer_.model().validation_context(trainer_.backend());
    const int64_t count = parts_.readers().largest(std::ssize(packed.batches));
    for (int64_t index = 0; index < count; ++index) {
      if (give_up()) return false;
      const bool has_one = index < std::ssize(packed.batches);
      const Batch batch = has_one ? packed.batches[index] : Batch::filler();
      std::vector<float> values = trainer_.pass_for(batch).log_probabilities(context, batch);
      if (has_one) std::ranges::for_each(packed.divide(index, values), take);
    }
    return true;
  }

  void rehearse(int64_t step, const SavedScales& scales) {
    const Packed packed(parts_, items_of(job_, step));
    const Tally tally = new_tally(packed);
    trainer_.start(packed.batches.front(), scales, tally.beta / tally.pairs + tally.entropy_weight);
  }

  /// Always from the first step on, so that a resumed run gets the same values. A pair's first score counts.
  void score_reference() {
    parts_.initial.load(trainer_.backend(), trainer_.model());
    rehearse(1, {});
    references_.resize(job_.items->all.size() + valid_.size());
    std::vector<bool> is_known(references_.size());
    int64_t known = 0;
    const auto take = [&](std::span<const Item* const> items) {
      std::vector<bool> is_first;
      for (const Item* item : items) {
        is_first.push_back(!is_known[number_of(item)]);
        is_known[number_of(item)] = true;
      }
      known += std::ranges::count(is_first, true);
      int64_t place = parts_.readers().share_of(std::ssize(items)).first;
      score(
          {parts_, items}, [] { return false; },
          [&](const Scored& pair) {
            if (is_first[place++]) references_[number_of(pair.item)] = pair.margin();
          });
    };
    note("Scoring the pairs with the starting model, which is the reference.");
    ProgressClock clock;
    for (int64_t step = 1; step <= job_.rates.steps && known < std::ssize(job_.items->all); ++step) {
      take(items_of(job_, step));
      if (clock.is_due()) log_progress("scoring: " + format_count(known, "pair"));
    }
    take(valid_);
    parts_.readers().sum(references_);
  }

  Parts parts_;
  const TrainingJob& job_;
  Trainer& trainer_;
  std::vector<const Item*> valid_;
  std::vector<double> references_;  ///< margins, by number
};

}  // namespace

std::unique_ptr<Objective> open_preferences(const Objective::Parts& parts) {
  return std::make_unique<Preferences>(parts);
}

}  // namespace octavo
