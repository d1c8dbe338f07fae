#pragma once

#include <set>

#include "train/job.h"

namespace octavo {

/// A run's data, read and tokenized, before the length of its rows is settled.
class JobData {
 public:
  /// Keeps a reference to `settings`, and fills in what it holds out and which examples it adds to translations.
  JobData(TrainSettings& settings, ModelChoice model, Inputs inputs);

  /// The lengths of row that its examples need, for training and for validation. None if it trains on plain text alone.
  std::set<int64_t> lengths() const;
  /// Of both.
  bool has_translations() const;

  /// The job for the sizes that the settings have now, less its schedule and its shape. A trial prints nothing.
  TrainingJob trial() const;
  TrainingJob finish() &&;

 private:
  void read_examples(Inputs inputs);
  void read_items(Inputs inputs);
  void choose_held_out_examples();
  void choose_held_out_items();
  bool gains_from_reverse() const;
  void add_reverse(std::span<const Input> inputs, const std::filesystem::path& cache);
  bool takes_more_examples() const;
  void add_augmented(std::span<const Input> inputs, const std::filesystem::path& cache);
  bool chooses_held_out() const { return !settings_.has_valid_split && settings_.data.valid.empty(); }
  /// That rows will certainly hold, if any example of that length is to be kept.
  int64_t surest_length() const;
  TrainingJob job_of(Dataset data) const;
  TrainingJob select_examples(bool is_trial) const;
  TrainingJob select_items(Items train, std::optional<Items> valid, bool is_trial) const;

  TrainSettings& settings_;
  ModelChoice model_;
  RowSummary summary_;  ///< of the training data
  DataAmount amount_;   ///< likewise
  std::vector<TokenizedInput> train_;
  std::vector<TokenizedInput> valid_;
  std::optional<HeldOut> held_out_;
  std::optional<ValidSources> validated_;
  std::optional<Items> items_;  ///< in their place, for preferences and prompts
  std::optional<Items> valid_items_;
};

}  // namespace octavo
