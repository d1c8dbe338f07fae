#pragma once

#include <future>

#include "train/checkpoint_store.h"
#include "train/job.h"

namespace octavo {

/// Saves a run's checkpoints and prunes the old ones, one at a time and in the background. Its end waits for the last.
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
  const Snapshot& prepare();

  /// No step may be in flight.
  void save(const Request& request);

  /// Throws if a checkpoint in the background has failed. Does not wait.
  void check();
  /// The same after waiting.
  void finish();

 private:
  void write(const TrainerState& trainer, const Request& request) const;

  const Trainer& trainer_;
  const TrainingJob& job_;
  const CheckpointStore& store_;
  int64_t keep_;
  std::optional<Snapshot> snapshot_;
  std::future<void> writing_;  ///< after the snapshot that it reads
};

}  // namespace octavo
