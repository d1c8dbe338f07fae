#pragma once

#include <future>

#include "train/checkpoints/checkpoint_store.h"
#include "train/job.h"
#include "train/run_folder.h"

namespace octavo {

/// Saves a run's checkpoints and prunes the old ones, one at a time and in the background. Its end waits for the last.
///
/// Several ranks make the same calls. Each writes files of its own, and the leader commits them in `check` or `finish`.
class CheckpointWriter {
 public:
  /// Keeps references to the first three.
  CheckpointWriter(const Trainer& trainer, const TrainingJob& job, const CheckpointStore& store, int64_t keep);

  struct Request {
    RunState state;
    bool prune = true;
    bool in_background = true;  ///< if the machine has the memory for a copy
  };

  /// Starts to make room for a checkpoint in the background, if that has not been done.
  void prepare();

  /// No step may be in flight.
  void save(const Request& request);

  /// Throws if a checkpoint in the background has failed. Does not wait.
  void check();
  /// The same after waiting.
  void finish();

 private:
  void write_alone(const TrainerState& trainer, const Request& request) const;
  void start_together(const Request& request);
  /// Says in a failure of `work` what is still safe.
  void explaining_failure(int64_t step, const std::function<void()>& work) const;

  const Trainer& trainer_;
  const TrainingJob& job_;
  const CheckpointStore& store_;
  int64_t keep_;
  std::optional<Snapshot> snapshot_;
  const Ranks& ranks_;
  std::unique_ptr<Backend> host_;  ///< this and the next three only among several ranks
  std::optional<ShardedSavePlan> save_plan_;
  std::optional<StagedFolder> staged_;
  Request request_;
  std::future<std::string> writing_;  ///< gives this rank's record; last, since it reads the others
};

/// Writes the run's model/. Under LoRA it writes adapter/ first, and merges that into the base's own files. Earlier
/// ones move to replaced/.
void save_final_model(const Trainer& trainer, const TrainingJob& job, const RunFolder& folder);

}  // namespace octavo
