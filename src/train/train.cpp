#include "train/train.h"

#include "core/log.h"
#include "train/announce.h"
#include "train/guarded_run.h"
#include "train/objectives/teacher_translations.h"

namespace octavo {
namespace {

/// Refuses a model that cannot fit before the data is tokenized, which may take long.
TrainingJob checked_job(TrainSettings& settings, const Origin& origin, Inputs inputs, Backend& backend,
                        const ResumePoint& checkpoint) {
  if (settings.objective.teacher_beams)
    inputs.train.push_back(translate_with_teacher(backend, origin.teacher().value(), settings));
  const ModelChoice choice = choose_model(settings, origin, inputs, checkpoint);
  BatchShape least = BatchShape::rows(settings.step.batch.value(), choice.state.sequence);
  if (inputs.have_examples()) least = {least.tokens, 1, 1, false};  // their lengths are not known yet
  Trainer::plan(backend, trainer_options(settings, origin, backend, choice.config, least));
  note("Model: {}; {}.", choice.config.describe(), format_count(ParameterLayout(choice.config).count(), "parameter"));
  TrainingJob job = prepare_job(settings, choice, std::move(inputs), checkpoint);
  announce(settings, job);
  return job;
}

}  // namespace

TrainSummary train(TrainSettings& settings, const std::function<std::string()>& settings_toml,
                   const TrainControl& control) {
  // The quick checks come first, and no refusal changes or creates the folder.
  std::optional<RunFolder> folder = RunFolder::open_existing(settings.out, settings.resume);
  const ResumePoint checkpoint = folder ? folder->find_resume_point() : std::nullopt;
  const Origin origin(settings, checkpoint);
  Inputs inputs = Inputs::find(settings);
  const std::unique_ptr<Backend> backend = settings.step.open_device();
  TrainingJob job = checked_job(settings, origin, std::move(inputs), *backend, checkpoint);
  return run_guarded({settings, origin, *backend, folder, settings_toml, control}, std::move(job), checkpoint);
}

TrainingPlan plan_training(TrainSettings& settings) {
  const ResumePoint checkpoint =
      settings.resume ? CheckpointStore(settings.out / "checkpoints").newest_whole() : std::nullopt;
  const Origin origin(settings, checkpoint);
  Inputs inputs = Inputs::find(settings);
  const std::unique_ptr<Backend> backend = settings.step.open_device();
  TrainingJob job = checked_job(settings, origin, std::move(inputs), *backend, checkpoint);
  Memory memory = Trainer::plan(*backend, trainer_options(settings, origin, *backend, job.config, job.shape));
  return {std::move(job), std::move(memory)};
}

}  // namespace octavo
