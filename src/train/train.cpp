#include "train/train.h"

#include "core/log.h"

namespace octavo {
namespace {

void announce(const Job& job, const Trainer& trainer) {
  const RunState& state = job.state;
  const int64_t step_tokens = state.rows_per_step * state.sequence;
  note("Model: {}; {} parameters.", job.config.describe(), format_count(trainer.model().layout().count()));
  note("Data: {} tokens. {} steps of {} rows of {} tokens, which is {:.3g} epochs.", format_count(job.text.size()),
       format_count(job.rates.steps), state.rows_per_step, format_count(state.sequence),
       static_cast<double>(job.rates.steps) * static_cast<double>(step_tokens) / static_cast<double>(job.text.size()));
  note("Memory plan: {}.", trainer.memory().describe());
}

}  // namespace

TrainSummary train(TrainSettings& settings, const std::function<std::string()>& settings_toml) {
  const Origin origin(settings);
  const Corpora corpora = Corpora::open(settings);
  const RunFolder folder(settings.out, settings.resume);
  const std::unique_ptr<Backend> backend = settings.step.open_device();
  const std::optional<CheckpointStore::Found> checkpoint = folder.find_resume_point();
  const Job job = prepare_job(settings, origin, corpora, checkpoint);

  Trainer trainer(*backend, settings.step.trainer_options(job.config));
  announce(job, trainer);
  SavedScales scales;
  if (checkpoint) {
    note("Resuming from {}.", checkpoint->folder.string());
    scales = load_checkpoint(checkpoint->folder, trainer, job.state);
  } else {
    if (settings.resume) note("There is no whole checkpoint to resume, so the run starts afresh.");
    if (const std::optional<ModelFolder>& weights = origin.weights()) {
      weights->load_weights(*backend, trainer.model());
    } else {
      trainer.model().randomize(*backend, settings.step.seed);
    }
  }

  // Up to here, a refusal has left the folder as it was.
  folder.write_settings(settings_toml());
  folder.checkpoints().set_aside_after(job.state.step);
  if (checkpoint) folder.checkpoints().prune(settings.keep, job.state.best);
  return TrainingLoop(settings, job, folder, trainer).run(scales);
}

}  // namespace octavo
