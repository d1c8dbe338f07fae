#include <utility>

#include "core/log.h"
#include "train/job.h"

namespace octavo {

RunState resumed_state(const CheckpointStore::Found& checkpoint, const TrainingJob& job, const TrainSettings& settings,
                       const std::function<bool()>& may_be_corrected) {
  const RunState& wanted = job.state;
  RunState state = checkpoint.state;
  const bool is_older = state.data_rules < kDataRules;
  const bool has_other_data = state.data_fingerprint != wanted.data_fingerprint;
  if (has_other_data && !(is_older && settings.keeps_data_flags && may_be_corrected())) {
    refuse_resume(checkpoint,
                  "it was trained on other data: its text, the order of its files, or a flag that makes or mixes its "
                  "examples differs");
  }
  const bool overlaps = !settings.data.valid.empty() && job.holds_out && job.data.total(&InputReport::overlapping) > 0;
  const bool is_corrected = has_other_data || (is_older && overlaps);
  if (is_corrected) {
    warn(
        "this run began under an older Octavo, and its files now give other examples; it continues on the corrected "
        "examples, with its own settings and number of steps. CHANGELOG.md lists the corrections");
  }
  const bool has_other_validation = state.valid_fingerprint != wanted.valid_fingerprint;
  if (has_other_validation) {
    if (!state.best.empty())
      note(
          "The validation has changed, so the best loss starts anew. Earlier best checkpoints are validated again at "
          "the end.");
    for (const BestValidation& one : std::exchange(state.best, {})) state.unranked.insert(one.step);
    state.initial_loss.reset();
  }
  // An epoch may now have other rows, and the schedule must not move with it.
  const bool may_have_other_rows = is_corrected || (has_other_validation && job.data.has_examples());
  if (may_have_other_rows && settings.planned_epochs && !state.steps_per_epoch)
    state.steps_per_epoch = static_cast<double>(state.planned_steps) / *settings.planned_epochs;
  state.data_fingerprint = wanted.data_fingerprint;
  state.valid_fingerprint = wanted.valid_fingerprint;
  return state;
}

}  // namespace octavo
