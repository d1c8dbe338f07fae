#pragma once

#include <future>

#include "model/hf/sharded_save_plan.h"
#include "train/step/trainer.h"

namespace octavo {

/// All that a checkpoint takes from a trainer between two steps.
struct TrainerState {
  Backend& backend;  ///< that can read the views
  const Model& model;
  FlatParameters weights;
  Moments moments;
  SavedScales scales;
  const ShardedSavePlan* save_plan = nullptr;  ///< among several ranks, where the views are this one's shards
  std::vector<ShardedSavePlan::Hand> hands;

  static TrainerState of(const Trainer& trainer);
  /// All ranks call it. Keeps references to the last two.
  static TrainerState sharded(const Trainer& trainer, const ShardedSavePlan& save_plan, Backend& host);
};

/// Room in host memory for a trainer's state, so that training can go on while that is written.
class Snapshot {
 public:
  /// Starts to take the memory, in the background.
  explicit Snapshot(const Trainer& trainer);

  /// Nothing if the machine cannot spare the memory. Another thread may read the result, until the next call.
  std::optional<TrainerState> take(const Trainer& trainer) const;

 private:
  std::unique_ptr<Backend> host_;
  int64_t bytes_ = 0;
  std::shared_future<Buffer> memory_;
};

}  // namespace octavo
