#include "train/checkpoints/checkpoint_writer.h"

#include "core/log.h"

namespace octavo {

CheckpointWriter::CheckpointWriter(const Trainer& trainer, const TrainingJob& job, const CheckpointStore& store,
                                   int64_t keep)
    : trainer_(trainer), job_(job), store_(store), keep_(keep), ranks_(trainer.model().mesh().all.ranks()) {
  if (ranks_.size() == 1) return;
  host_ = open_backend(DeviceChoice::cpu);
  save_plan_.emplace(trainer.model(), ranks_.size());
}

void CheckpointWriter::prepare() {
  if (!snapshot_ && !save_plan_) snapshot_.emplace(trainer_);
}

void CheckpointWriter::save(const Request& request) {
  try {
    finish();
  } catch (const Error& error) {
    if (request.in_background) throw;
    warn("{}", error.what());  // the run is ending, and this one may still succeed
  }
  if (save_plan_) return start_together(request);
  if (request.in_background) prepare();
  const std::optional<TrainerState> copy = request.in_background ? snapshot_.value().take(trainer_) : std::nullopt;
  if (!copy) return write_alone(TrainerState::of(trainer_), request);
  writing_ = std::async(std::launch::async, [this, request, state = *copy] {
    write_alone(state, request);
    return std::string();
  });
}

void CheckpointWriter::write_alone(const TrainerState& trainer, const Request& request) const {
  explaining_failure(request.state.step, [&] {
    StagedFolder staged(store_.path_of(request.state.step));
    const std::string record = write_checkpoint_files(staged.path(), trainer, job_.tokenizer, job_.lineage);
    commit_checkpoint(staged, {&record, 1}, request.state);
  });
  if (request.prune) store_.prune(keep_, request.state);
}

void CheckpointWriter::start_together(const Request& request) {
  request_ = request;
  const int64_t step = request.state.step;
  const std::filesystem::path staged = ranks_.ask_leader([&] {
    explaining_failure(step, [&] { staged_.emplace(store_.path_of(step)); });
    return std::filesystem::absolute(staged_.value().path()).string();
  });
  writing_ = std::async(std::launch::async,
                        [this, staged, state = TrainerState::sharded(trainer_, save_plan_.value(), *host_)] {
                          return write_checkpoint_files(staged, state, job_.tokenizer, job_.lineage);
                        });
  if (!request.in_background) finish();
}

void CheckpointWriter::check() {
  if (writing_.valid() && !ranks_.any(writing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready))
    finish();
}

void CheckpointWriter::finish() {
  if (!writing_.valid()) return;
  if (!save_plan_) {
    writing_.get();
    return;
  }
  ranks_.patiently([&] { writing_.wait(); });
  explaining_failure(request_.state.step, [&] {
    std::string record;
    ranks_.fail_together<Error>([&] { record = writing_.get(); });
    const std::vector<std::string> records = ranks_.all_texts(record);
    const Watchdog::Patience patience;
    ranks_.fail_together<Error>([&] {
      if (staged_) commit_checkpoint(*staged_, records, request_.state);
    });
  });
  staged_.reset();
  if (request_.prune) ranks_.on_leader([&] { store_.prune(keep_, request_.state); });
}

void CheckpointWriter::explaining_failure(int64_t step, const std::function<void()>& work) const {
  try {
    work();
  } catch (const Error& error) {
    const std::vector<int64_t> saved = store_.steps();
    if (saved.empty()) fail("cannot save step {}, and there is no earlier checkpoint: {}", step, error.what());
    fail("cannot save step {}: {}. The checkpoint of step {} is whole, and --resume continues from it", step,
         error.what(), saved.front());
  }
}

}  // namespace octavo
