#include "train/train.h"

#include "core/log.h"
#include "infer/placed_model.h"
#include "train/announce.h"
#include "train/objectives/teacher_translations.h"

namespace octavo {
namespace {

TrainerOptions options_for(const TrainSettings& settings, const Origin& origin, const Backend& backend,
                           const ModelConfig& config, const BatchShape& shape) {
  const ObjectiveSettings& objective = settings.objective;
  TrainerOptions options = settings.step.trainer_options(config);
  options.shape = shape;
  options.dropout = objective.dropout;
  options.label_smoothing = objective.label_smoothing;
  options.reweighs = objective.rows() != RowUse::examples;
  if (objective.kind == ObjectiveKind::grpo) options.temperature = objective.temperature;
  if (objective.has_soft_targets()) {
    const ModelSource teacher(origin.teacher().value(), settings.step.teacher_numerics(), backend.info());
    options.teacher = {teacher.config,
                       teacher.numerics,
                       {static_cast<float>(objective.kl_mix), static_cast<float>(objective.temperature),
                        static_cast<float>(objective.entropy_share)}};
  }
  return options;
}

/// Refuses a model that cannot fit before the data is tokenized, which may take long.
TrainingJob checked_job(TrainSettings& settings, const Origin& origin, Inputs inputs, Backend& backend,
                        const ResumePoint& checkpoint) {
  if (settings.objective.teacher_beams)
    inputs.train.push_back(translate_with_teacher(backend, origin.teacher().value(), settings));
  const ModelChoice choice = choose_model(settings, origin, inputs, checkpoint);
  BatchShape least = BatchShape::rows(settings.step.batch.value(), choice.state.sequence);
  if (inputs.have_examples()) least = {least.tokens, 1, 1, false};  // their lengths are not known yet
  Trainer::plan(backend, options_for(settings, origin, backend, choice.config, least));
  note("Model: {}; {}.", choice.config.describe(), format_count(ParameterLayout(choice.config).count(), "parameter"));
  TrainingJob job = prepare_job(settings, choice, std::move(inputs), checkpoint);
  announce(settings, job);
  return job;
}

/// Returns the scales that go with them.
SavedScales set_weights(const Trainer& trainer, const TrainSettings& settings, const Origin& origin,
                        const ResumePoint& checkpoint) {
  const Model& model = trainer.model();
  if (model.lora()) note("LoRA: {} are trained.", format_count(model.trained_layout().count(), "parameter"));
  if (checkpoint) {
    note("Resuming from {}.", checkpoint->folder.string());
    if (model.lora()) origin.weights().value().load_weights(trainer.backend(), model);
    return load_checkpoint(checkpoint->folder, trainer, checkpoint->state);
  }
  if (settings.resume) note("There is no whole checkpoint to resume, so the run starts afresh.");
  if (const std::optional<ModelFolder>& weights = origin.weights()) {
    weights->load_weights(trainer.backend(), model);
  } else {
    model.randomize(trainer.backend(), settings.step.seed);
  }
  return {};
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
  const TrainingJob job = checked_job(settings, origin, std::move(inputs), *backend, checkpoint);
  Trainer trainer(*backend, options_for(settings, origin, *backend, job.config, job.shape));
  note("Memory plan: {}.", trainer.memory().describe());
  const std::unique_ptr<Objective> objective = Objective::open({settings, job, origin, trainer});
  const SavedScales scales = set_weights(trainer, settings, origin, checkpoint);

  if (!folder) folder.emplace(settings.out, false);
  if (job.state.step < job.rates.steps) folder->require_space(checkpoint_size(trainer), settings.keep);
  folder->begin(job.state.step, settings_toml());
  if (checkpoint) folder->checkpoints().prune(settings.keep, job.state.best);  // in case a kill came just before
  return TrainingLoop(settings, job, *folder, trainer, *objective, control).run(scales);
}

TrainingPlan plan_training(TrainSettings& settings) {
  const ResumePoint checkpoint =
      settings.resume ? CheckpointStore(settings.out / "checkpoints").newest_whole() : std::nullopt;
  const Origin origin(settings, checkpoint);
  Inputs inputs = Inputs::find(settings);
  const std::unique_ptr<Backend> backend = settings.step.open_device();
  TrainingJob job = checked_job(settings, origin, std::move(inputs), *backend, checkpoint);
  Memory memory = Trainer::plan(*backend, options_for(settings, origin, *backend, job.config, job.shape));
  return {std::move(job), std::move(memory)};
}

}  // namespace octavo
