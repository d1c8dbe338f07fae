#pragma once

#include <set>

#include "data/batches/items.h"
#include "train/defaults.h"
#include "train/model_choice.h"
#include "train/schedule.h"

namespace octavo {

/// The inputs of a run, read, checked and resolved.
struct TrainingJob {
  Tokenizer tokenizer;
  ModelConfig config;
  Dataset data;
  std::optional<Dataset> valid;
  RunState state;  ///< where it starts
  Start start = Start::random_weights;
  RateSchedule rates;
  BatchShape shape;  ///< that every micro-batch of training and of validation fits
  Lineage lineage;
  std::shared_ptr<const Items> items;  ///< the rows of `data`, where they are preferences or prompts
  std::shared_ptr<const Items> valid_items;
  std::vector<LanguagePair> directions;  ///< in which it trains to translate
  DataAmount amount;                     ///< with what is held out
  double teacher_flops = 0;              ///< as in ModelChoice
  std::string optimizer_reason;          ///< where the choice was Octavo's
  bool is_cut_short = false;             ///< to less than an epoch, by Octavo's choice
  bool holds_out = true;                 ///< or else all of `data` is validated on

  /// That the whole run goes through the data.
  double epochs(int64_t reuse) const {
    return static_cast<double>(rates.planned_steps()) * static_cast<double>(state.rows_per_step) /
           static_cast<double>(data.loader.sizes().training_rows * reuse);
  }
  int64_t first_row_of(int64_t step) const { return state.rows_seen + (step - 1 - state.step) * state.rows_per_step; }
};

/// Refuses a model and a shape that do not fit in memory, under the settings as they are then.
using MemoryCheck = std::function<void(const ModelConfig& config, const BatchShape& shape)>;

/// Gets the tokens, and fills in the settings that depend on them. Refuses a checkpoint of other data.
TrainingJob prepare_job(TrainSettings& settings, const ModelChoice& choice, Inputs inputs,
                        const ResumePoint& checkpoint, const MemoryCheck& check_memory);

/// Lengthens the rows of `step` to hold examples of these lengths, as far as `limit` and the memory allow, and says so.
/// Where rows are packed, a default batch shrinks to keep its tokens. `fits` tells whether the job fits in memory with
/// `step` as it is then.
void lengthen_rows(StepSettings& step, const std::set<int64_t>& lengths, int64_t limit, bool packs,
                   const std::function<bool()>& fits);

/// The version of the rules by which files become examples. Any change to the examples that some files and flags give
/// needs a new one, so that a run from before it goes on.
constexpr int64_t kDataRules = 2;

/// Where a job goes on from a checkpoint. Refuses one of other data, unless the run began under older rules and
/// `may_be_corrected` says that its files are of a kind that the present ones read differently.
RunState resumed_state(const CheckpointStore::Found& checkpoint, const TrainingJob& job, const TrainSettings& settings,
                       const std::function<bool()>& may_be_corrected);

/// Tells the user what the run has made of the data, what it has chosen, and how long it should take.
void announce(const TrainSettings& settings, const TrainingJob& job, const DeviceInfo& device);

}  // namespace octavo
