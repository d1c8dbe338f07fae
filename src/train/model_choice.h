#pragma once

#include "data/amount.h"
#include "train/initial_model.h"

namespace octavo {

struct Inputs {
  std::vector<Input> train;
  std::vector<Input> valid;
  bool is_all_validated = false;  ///< `valid` has every file of `train`
  int64_t held_out_files = 0;     ///< that `train` leaves out

  /// Pins the data sets on the hub to their commits.
  static Inputs find(TrainSettings& settings);

  bool have_examples() const;
  /// Of `train`. It is measured once.
  const DataAmount& amount() const;

  mutable std::optional<DataAmount> measured;
};

/// Sequence-level distillation: the sources, and what the teacher makes of them. Those are kept in the cache.
/// `others` are read through first.
Input translate_with_teacher(Backend& backend, const ModelFolder& teacher, const TrainSettings& settings,
                             const Inputs& others);

/// What a run trains, which is known before its data is tokenized.
struct ModelChoice {
  Tokenizer tokenizer;
  ModelConfig config;
  Translation translation;  ///< for any pairs that the data has
  RunState state;           ///< of a fresh start, less the fingerprints
  bool has_weights = false;
  bool has_default_batch = false;
  Lineage lineage;
  Translation learned;      ///< before this run began, which gives files their direction
  int64_t longest_row = 0;  ///< that rows may grow to
  bool on_gpu = false;
  double teacher_flops = 0;  ///< of a token, where a teacher runs in every step
};

/// Loads or trains the tokenizer. Refuses a checkpoint of another shape.
ModelChoice choose_model(TrainSettings& settings, const InitialModel& initial, const Inputs& inputs,
                         const ResumePoint& checkpoint, bool on_gpu);

/// A run keeps what its checkpoint was trained with, where its settings leave that to Octavo.
void keep_earlier_choices(TrainSettings& settings, const CheckpointStore::Found& checkpoint);

[[noreturn]] void refuse_resume(const CheckpointStore::Found& checkpoint, std::string_view difference);

}  // namespace octavo
