#include "train/train.h"

#include "core/log.h"

namespace octavo {
namespace {

void announce_data(const Job& job) {
  const RunState& state = job.state;
  const double tokens =
      static_cast<double>(job.rates.steps) * static_cast<double>(state.rows_per_step * state.sequence);
  note("Data: {}. {} of {} of {}, which is {:.3g} epochs.", format_count(job.text.size(), "token"),
       format_count(job.rates.steps, "step"), format_count(state.rows_per_step, "row"),
       format_count(state.sequence, "token"), tokens / static_cast<double>(job.text.size()));
}

/// Returns the scales that go with them.
SavedScales set_weights(const Trainer& trainer, const TrainSettings& settings, const Origin& origin,
                        const ResumePoint& checkpoint) {
  if (checkpoint) {
    note("Resuming from {}.", checkpoint->folder.string());
    return load_checkpoint(checkpoint->folder, trainer, checkpoint->state);
  }
  if (settings.resume) note("There is no whole checkpoint to resume, so the run starts afresh.");
  if (const std::optional<ModelFolder>& weights = origin.weights()) {
    weights->load_weights(trainer.backend(), trainer.model());
  } else {
    trainer.model().randomize(trainer.backend(), settings.step.seed);
  }
  return {};
}

}  // namespace

TrainSummary train(TrainSettings& settings, const std::function<std::string()>& settings_toml) {
  // The quick checks come first, and no refusal changes or creates the folder.
  std::optional<RunFolder> folder = RunFolder::open_existing(settings.out, settings.resume);
  const ResumePoint checkpoint = folder ? folder->find_resume_point() : std::nullopt;
  const Origin origin(settings, checkpoint);
  const Corpora corpora = Corpora::open(settings);
  const std::unique_ptr<Backend> backend = settings.step.open_device();
  const ModelChoice choice = choose_model(settings, origin, corpora.train, checkpoint);
  Trainer trainer(*backend, settings.step.trainer_options(choice.config));
  note("Model: {}; {}.", choice.config.describe(), format_count(trainer.model().layout().count(), "parameter"));
  note("Memory plan: {}.", trainer.memory().describe());
  const Job job = prepare_job(settings, choice, corpora, checkpoint);
  announce_data(job);
  const SavedScales scales = set_weights(trainer, settings, origin, checkpoint);

  if (!folder) folder.emplace(settings.out, false);
  if (job.state.step < job.rates.steps) folder->require_space(checkpoint_size(trainer), settings.keep);
  folder->begin(job.state.step, settings_toml());
  if (checkpoint) folder->checkpoints().prune(settings.keep, job.state.best);  // in case a kill came just before
  return TrainingLoop(settings, job, *folder, trainer).run(scales);
}

}  // namespace octavo
