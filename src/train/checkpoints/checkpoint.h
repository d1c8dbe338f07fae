#pragma once

// One checkpoint on disk. docs/checkpoints.md gives the format.

#include <filesystem>
#include <optional>
#include <set>

#include "core/error.h"
#include "io/staged_folder.h"
#include "model/hf/saved_model.h"
#include "train/checkpoints/snapshot.h"

namespace octavo {

constexpr int64_t kCheckpointVersion = 2;

struct BestValidation {
  int64_t step = 0;
  double loss = 0;
};

/// Where a run stands. Random numbers follow from the seed and the step, and the data's order from the seed.
struct RunState {
  int64_t step = 0;
  int64_t planned_steps = 0;
  int64_t rows_seen = 0;
  int64_t skipped_steps = 0;
  std::optional<double> loss;          ///< of that step, if it was finite
  std::vector<BestValidation> best;    ///< the best first, and then those that it may be averaged with
  std::set<int64_t> unranked;          ///< steps that were among the best under another validation
  std::optional<double> initial_loss;  ///< on validation, of the trained weights that it began with
  std::optional<int64_t> held_step;    ///< once the rate has begun to fall: see RateSchedule::last_held_step
  std::optional<int64_t> plateau;      ///< the step after which the run wound down early
  int64_t healthy_step = 0;            ///< of the checkpoint that the guard would go back to
  std::string first_day;               ///< the date that chat templates write, however long the run lasts

  // What a resume must match:
  int64_t seed = 0;
  int64_t sequence = 0;
  int64_t rows_per_step = 0;
  std::optional<int64_t> asked_vocabulary;
  bool uses_muon = false;
  std::string objective;         ///< its name, and any teacher's fingerprint; empty for `lm`
  std::string lora;              ///< its settings as flags; empty where every parameter is trained
  std::string base_fingerprint;  ///< of the frozen weights, or of DPO's reference
  std::string data_fingerprint;
  std::string valid_fingerprint;  ///< a change only makes `best` unranked
  /// Of the rules by which files became its examples. A run that began under older ones goes on under the present.
  int64_t data_rules = 1;
  std::optional<double> steps_per_epoch;  ///< as first planned, once the examples have changed under the run
  /// Those that the model translated before the run. They give files their direction, also once the base has gone.
  std::optional<std::vector<LanguagePair>> learned_pairs;
  int64_t format_version = kCheckpointVersion;  ///< that it was read from
};

/// A file of the checkpoint is missing, cut short or altered.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// About how many bytes one takes.
int64_t checkpoint_size(const Trainer& trainer);

/// Writes this rank's files into a staged folder, and returns its record of them.
std::string write_checkpoint_files(const std::filesystem::path& staged, const TrainerState& trainer,
                                   const Tokenizer& tokenizer, const Lineage& lineage);

/// With every rank's record. The checkpoint appears whole or not at all.
void commit_checkpoint(StagedFolder& staged, std::span<const std::string> records, const RunState& state);

/// Checks every file against its checksum, and returns the state.
RunState verify_checkpoint(const std::filesystem::path& folder);

/// The state alone, without reading the other files.
RunState read_run_state(const std::filesystem::path& folder);

/// If `folder` is a checkpoint, checks the files that make up its model.
void verify_checkpoint_model(const std::filesystem::path& folder);

/// Sets the trained weights to the mean of these checkpoints', and the scales to the first one's, for validation.
void load_mean_weights(std::span<const std::filesystem::path> folders, const Trainer& trainer);

/// Sets the trained weights and the optimizer, and returns the scales for Trainer::start.
SavedScales load_checkpoint(const std::filesystem::path& folder, const Trainer& trainer, const RunState& state);

}  // namespace octavo
