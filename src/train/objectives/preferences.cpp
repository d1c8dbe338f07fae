// DPO and CPO.
//
// DPO's reference is the model that the run starts from. The trainer itself scores every pair with it before the first
// step, so no second model takes memory, and the first step's two margins are equal even in FP8.

#include <cmath>
#include <numeric>
#include <unordered_map>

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

/// Pairs in micro-batches.
struct Packed {
  Packed(std::span<const Item* const> all, const BatchShape& shape) {
    for (const Item* item : all) {
      item->add_to(batch_with_room(batches, shape, item->tokens(), 2));
      items.resize(batches.size());
      items.back().push_back(item);
      chosen_tokens += answer_tokens(item->documents[0]);
    }
  }

  std::vector<Scored> divide(size_t index, std::span<float> values) const {
    std::vector<Scored> pairs;
    for (const Item* item : items[index]) {
      const int64_t chosen = answer_tokens(item->documents[0]);
      const int64_t rejected = answer_tokens(item->documents[1]);
      pairs.push_back({item, values.first(chosen), values.subspan(chosen, rejected)});
      values = values.subspan(chosen + rejected);
    }
    return pairs;
  }

  std::vector<Batch> batches;
  std::vector<std::vector<const Item*>> items;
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

  Submitted submit(int64_t step) override {
    const Packed packed(items_of(job_, step), job_.shape);
    Tally tally = new_tally(packed, job_.state.rows_per_step);
    trainer_.submit(step, job_.rates.at(step), packed.batches, [&](size_t index, std::span<float> values) {
      for (const Scored& pair : packed.divide(index, values)) tally.add(pair, reference_of(pair.item));
    });
    return {flops_of(parts_, packed.batches), tally.loss, tally.figures()};
  }

  std::optional<Evaluation> validate(const std::function<bool()>& give_up) override {
    const Packed packed(valid_, job_.shape);
    Tally tally = new_tally(packed, std::ssize(valid_));
    for (size_t index = 0; index < packed.batches.size(); ++index) {
      if (give_up()) return {};
      std::vector<float> values = score(packed.batches[index]);
      for (const Scored& pair : packed.divide(index, values)) tally.add(pair, reference_of(pair.item));
    }
    return Evaluation{tally.loss, job_.valid->total(&InputReport::trained_tokens), NAN, tally.figures()};
  }

 private:
  bool has_reference() const { return parts_.settings.objective.kind == ObjectiveKind::dpo; }
  double reference_of(const Item* item) const { return has_reference() ? references_.at(item) : 0; }

  Tally new_tally(const Packed& packed, int64_t pairs) const {
    return {parts_.settings.objective.beta, static_cast<double>(pairs),
            has_reference() ? 0 : 1 / static_cast<double>(packed.chosen_tokens)};
  }

  std::vector<float> score(const Batch& batch) const {
    return trainer_.pass().log_probabilities(trainer_.model().validation_context(trainer_.backend()), batch);
  }

  void rehearse(int64_t step, const SavedScales& scales) {
    const Packed packed(items_of(job_, step), job_.shape);
    const Tally tally = new_tally(packed, job_.state.rows_per_step);
    trainer_.start(packed.batches.front(), scales, tally.beta / tally.pairs + tally.entropy_weight);
  }

  /// Always from the first step on, so that a resumed run gets the same values.
  void score_reference() {
    parts_.origin.weights().value().load_weights(trainer_.backend(), trainer_.model());
    rehearse(1, {});
    const auto take = [&](const Packed& packed) {
      for (size_t index = 0; index < packed.batches.size(); ++index) {
        if (std::ranges::all_of(packed.items[index], [&](const Item* item) { return references_.contains(item); }))
          continue;
        std::vector<float> values = score(packed.batches[index]);
        for (const Scored& pair : packed.divide(index, values)) references_.try_emplace(pair.item, pair.margin());
      }
    };
    note("Scoring the pairs with the starting model, which is the reference.");
    ProgressClock clock;
    for (int64_t step = 1; step <= job_.rates.steps && references_.size() < job_.items->all.size(); ++step) {
      take({items_of(job_, step), job_.shape});
      if (clock.is_due()) log_progress("scoring: " + format_count(std::ssize(references_), "pair"));
    }
    take({valid_, job_.shape});
  }

  Parts parts_;
  const TrainingJob& job_;
  Trainer& trainer_;
  std::vector<const Item*> valid_;
  std::unordered_map<const Item*, double> references_;  ///< margins
};

}  // namespace

std::unique_ptr<Objective> open_preferences(const Objective::Parts& parts) {
  return std::make_unique<Preferences>(parts);
}

}  // namespace octavo
