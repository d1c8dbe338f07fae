#include "train/objectives/objective.h"

#include "train/start_draft_head.h"

namespace octavo {
namespace {

/// Predicts each next token, or a teacher's distribution of it.
class NextTokens final : public Objective {
 public:
  explicit NextTokens(const Parts& parts) : parts_(parts) {
    if (const std::optional<Teacher>& teacher = parts.trainer.teacher()) {
      parts.readers().patiently(  // each rank has a whole teacher of its own
          [&] { parts.initial.teacher().value().load_weights(parts.trainer.backend(), teacher->model()); });
    }
  }

  void start(const SavedScales& scales) override {
    if (parts_.job.config.is_draft_head() && !parts_.initial.weights() && parts_.job.state.step == 0) {
      const Trainer& trainer = parts_.trainer;
      const Model& teacher = trainer.teacher().value().model();
      teacher.cast_weights(teacher.context(trainer.backend(), Scaling::current));  // which fills its gains
      start_from_teacher(trainer.backend(), trainer.model(), teacher);
    }
    const std::vector<Batch> batches = batches_of(parts_.job.state.step + 1);
    parts_.trainer.start(batches.empty() ? Batch::filler() : batches.front(), scales);
  }

  std::optional<double> headroom() override {
    constexpr int64_t kMeasuredSteps = 8;
    // No alarm is raised in a run of one or two steps.
    if (parts_.job.rates.steps < 3) return {};
    const double first = measure(1);
    double highest = first;
    for (int64_t step = 2; step <= std::min(kMeasuredSteps, parts_.job.rates.steps); ++step)
      highest = std::max(highest, measure(step));
    return std::isfinite(highest) ? std::optional(highest - first) : std::nullopt;
  }

  Submitted submit(int64_t step) override {
    const std::vector<Batch> batches = batches_of(step);
    parts_.trainer.submit(step, parts_.job.rates.at(step), batches);
    return {flops_of(parts_, batches)};
  }

  std::optional<Evaluation> validate(const std::function<bool()>& give_up) override {
    const Trainer& trainer = parts_.trainer;
    return evaluate(trainer.pass(), trainer.model().validation_context(trainer.backend()), parts_.job.valid.value(),
                    parts_.settings.step.batch.value(), give_up);
  }

 private:
  /// The mean loss on a step's first micro-batch of each rank.
  double measure(int64_t step) const {
    const Trainer& trainer = parts_.trainer;
    const std::vector<Batch> batches = batches_of(step);
    const Batch batch = batches.empty() ? Batch::filler() : batches.front();
    double total = trainer.pass().measure(trainer.model().validation_context(trainer.backend()), batch);
    auto tokens = static_cast<double>(std::ranges::count(batch.weights, 1.0F));
    parts_.readers().sum_each({&total, &tokens});
    return total / tokens;
  }

  std::vector<Batch> batches_of(int64_t step) const {
    const TrainingJob& job = parts_.job;
    const int64_t rows = parts_.settings.step.batch.value();
    std::vector<Batch> batches;
    const int64_t first = std::max<int64_t>(job.first_row_of(step), 0);  // past steps may have had fewer rows
    const int64_t all = job.state.rows_per_step;
    for (int64_t row = rows * parts_.readers().rank(); row < all; row += rows * parts_.readers().size()) {
      batches.push_back(job.data.loader.shuffled(first + row, std::min(rows, all - row), job.state.seed));
    }
    return batches;
  }

  Parts parts_;
};

}  // namespace

std::unique_ptr<Objective> Objective::open(const Parts& parts) {
  const RowUse rows = parts.settings.objective.rows();
  if (rows == RowUse::examples) return std::make_unique<NextTokens>(parts);
  return rows == RowUse::preferences ? open_preferences(parts) : open_grpo(parts);
}

std::vector<const Item*> items_of(const TrainingJob& job, int64_t step) {
  std::vector<const Item*> items(job.state.rows_per_step);
  int64_t number = job.first_row_of(step);
  for (const Item*& item : items) item = &job.items->all[job.data.loader.shuffled_row(number++, job.state.seed)];
  return items;
}

std::vector<const Item*> own_share(const Objective::Parts& parts, std::span<const Item* const> items) {
  const auto [first, count] = parts.readers().share_of(std::ssize(items));
  return {items.begin() + first, items.begin() + first + count};
}

double flops_of(const Objective::Parts& parts, std::span<const Batch> batches) {
  double flops = 0;
  for (const Batch& batch : batches)
    flops += parts.job.config.training_flops(batch, parts.trainer.model().lora().has_value());
  return parts.readers().sum(flops) / static_cast<double>(parts.trainer.model().mesh().shape.size());
}

Batch& batch_with_room(std::vector<Batch>& batches, const BatchShape& shape, int64_t tokens, int64_t documents) {
  const bool fits = !batches.empty() && std::ssize(batches.back().tokens) + tokens <= shape.tokens &&
                    std::ssize(batches.back().lengths) + documents <= shape.documents;
  return fits ? batches.back() : batches.emplace_back();
}

}  // namespace octavo
