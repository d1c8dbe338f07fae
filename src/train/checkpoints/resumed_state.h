#pragma once

#include "train/job.h"

namespace octavo {

/// The version of the rules by which files become examples. Any change to the examples that some files and flags give
/// needs a new one, so that a run from before it goes on.
constexpr int64_t kDataRules = 2;

/// Where a job goes on from a checkpoint. Refuses one of other data, unless the run began under older rules and
/// `may_be_corrected` says that its files are of a kind that the present ones read differently.
RunState resumed_state(const CheckpointStore::Found& checkpoint, const TrainingJob& job, const TrainSettings& settings,
                       const std::function<bool()>& may_be_corrected);

}  // namespace octavo
