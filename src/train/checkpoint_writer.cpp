#include "train/checkpoint_writer.h"

#include "core/log.h"

namespace octavo {

CheckpointWriter::CheckpointWriter(const Trainer& trainer, const TrainingJob& job, const CheckpointStore& store,
                                   int64_t keep)
    : trainer_(trainer), job_(job), store_(store), keep_(keep) {}

const Snapshot& CheckpointWriter::prepare() { return snapshot_ ? *snapshot_ : snapshot_.emplace(trainer_); }

void CheckpointWriter::save(const Request& request) {
  try {
    finish();
  } catch (const Error& error) {
    if (request.in_background) throw;
    warn("{}", error.what());  // the run is ending, and this one may still succeed
  }
  const std::optional<TrainerState> copy = request.in_background ? prepare().take(trainer_) : std::nullopt;
  if (!copy) return write(TrainerState::of(trainer_), request);
  writing_ = std::async(std::launch::async, [this, request, state = *copy] { write(state, request); });
}

void CheckpointWriter::check() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) finish();
}

void CheckpointWriter::finish() {
  if (writing_.valid()) writing_.get();
}

void CheckpointWriter::write(const TrainerState& trainer, const Request& request) const {
  const RunState& state = request.state;
  try {
    save_checkpoint(store_.path_of(state.step), trainer, job_.tokenizer, job_.lineage, state);
  } catch (const Error& error) {
    const std::vector<int64_t> saved = store_.steps();
    if (saved.empty()) fail("cannot save step {}, and there is no earlier checkpoint: {}", state.step, error.what());
    fail("cannot save step {}: {}. The checkpoint of step {} is whole, and --resume continues from it", state.step,
         error.what(), saved.front());
  }
  if (request.prune) store_.prune(keep_, state);
}

}  // namespace octavo
