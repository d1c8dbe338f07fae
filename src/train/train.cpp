#include "train/train.h"

#include "core/log.h"
#include "parallel/world.h"
#include "train/guarded_run.h"
#include "train/job.h"
#include "train/model_choice.h"
#include "train/sensitivity/sensitive_layers.h"
#include "train/start_draft_head.h"

namespace octavo {
namespace {

/// The length of rows may follow from the free memory, which differs among ranks, so all take the leader's.
void share_sizes(StepSettings& step) {
  std::array<int64_t, 4> sizes{step.sequence.value(), step.batch.value(), step.accumulate.value(),
                               step.recompute ? 1 : 0};
  world().broadcast(std::as_writable_bytes(std::span(sizes)));
  if (!std::exchange(step.has_default_sequence, false) || sizes[0] == step.sequence) return;
  step.sequence = sizes[0];
  step.batch = sizes[1];
  step.accumulate = sizes[2];
  if (sizes[3] != 0 && !std::exchange(step.recompute, true)) step.recompute_layers.reset();
}

/// All that a run has before it allocates.
struct Preparation {
  Preparation(TrainSettings& settings, const ResumePoint& checkpoint, bool is_dry) {
    std::optional<Inputs> inputs;
    if (settings.model.empty()) {
      backend = settings.step.open_backend();
      world().leader_first([&] { inputs = Inputs::find(settings); });
      world().patiently([&] { settings.model = preset_for(inputs->amount(), backend->info().gpu).name; });
      note("Taking the preset {} for this much data; --model chooses another.", settings.model);
    }
    if (settings.model == kNewDraftHead) world().leader_first([&] { choose_draft_head(settings); });
    if (checkpoint) keep_earlier_choices(settings, *checkpoint);
    world().leader_first([&] {  // which downloads
      initial.emplace(settings, checkpoint);
      if (!inputs) inputs = Inputs::find(settings);
    });
    if (!backend) backend = settings.step.open_backend();
    settings.step.resolve(backend->info());
    if (const std::optional<ModelFolder>& weights = initial.value().weights();
        weights && !checkpoint && !is_dry && !weights->config().is_draft_head())
      spare_sensitive_layers(*backend, *weights, true, settings.step.precision);
    mesh = Mesh::connect(settings.step.layout.shape(), *backend);
    if (mesh.shape.size() > 1) note("Ranks: {}.", mesh.shape.describe());
    const auto prepare = [&] { job = checked_job(settings, std::move(inputs.value()), checkpoint); };
    world().on_leader(prepare);  // which fills the cache
    share_sizes(settings.step);
    world().patiently([&] {
      if (!world().leads()) prepare();
    });
    const RunState& state = job.value().state;
    const std::string own = fmt::format("{} {} {} {}", state.data_fingerprint, state.valid_fingerprint,
                                        state.planned_steps, state.rows_per_step);
    if (world().text_from(0, own) != own)
      reject("this rank has other data or flags than rank 0; give every machine the same files and the same command");
  }

  TrainerOptions options(const TrainSettings& settings, const ModelConfig& config, const BatchShape& shape) const {
    return trainer_options(settings, initial.value(), *backend, mesh, config, shape);
  }

  /// Refuses a model that cannot fit before the data is tokenized, which may take long.
  TrainingJob checked_job(TrainSettings& settings, Inputs inputs, const ResumePoint& checkpoint) const {
    const ModelChoice choice = choose_model(settings, initial.value(), inputs, checkpoint, backend->info().gpu);
    BatchShape least = BatchShape::rows(settings.step.batch.value(), choice.state.sequence);
    const bool translates = settings.objective.teacher_beams.has_value();
    if (inputs.have_examples() || translates) least = {least.tokens, 1, 1, false};  // their lengths are not known yet
    Trainer::plan(*backend, options(settings, choice.config, least));
    note("Model: {}; {}.", choice.config.describe(), format_count(ParameterLayout(choice.config).count(), "parameter"));
    if (translates)
      inputs.train.push_back(translate_with_teacher(*backend, initial.value().teacher().value(), settings, inputs));
    TrainingJob prepared = prepare_job(settings, choice, std::move(inputs), checkpoint,
                                       [&](const ModelConfig& config, const BatchShape& shape) {
                                         Trainer::plan(*backend, options(settings, config, shape));
                                       });
    announce(settings, prepared, backend->info());
    return prepared;
  }

  std::optional<InitialModel> initial;
  std::unique_ptr<Backend> backend;
  Mesh mesh;
  std::optional<TrainingJob> job;
};

}  // namespace

TrainSummary train(TrainSettings& settings, const std::function<std::string()>& settings_toml,
                   const TrainControl& control) {
  // The quick checks come first, and no refusal changes or creates the folder.
  std::optional<RunFolder> folder = RunFolder::open_existing(settings.out, settings.resume);
  const ResumePoint checkpoint = folder ? folder->find_resume_point() : std::nullopt;
  Preparation ready(settings, checkpoint, false);
  try {
    return run_guarded({settings, ready.initial.value(), *ready.backend, ready.mesh, folder, settings_toml, control},
                       std::move(ready.job.value()), checkpoint);
  } catch (const Diverged&) {
    ready.mesh = {};  // all ranks are here and may go on to another run, so their channels can and must close
    throw;
  }
}

TrainingPlan plan_training(TrainSettings& settings) {
  Preparation ready(
      settings, settings.resume ? CheckpointStore(settings.out / "checkpoints").newest_whole() : std::nullopt, true);
  TrainingJob& job = ready.job.value();
  Memory memory = Trainer::plan(*ready.backend, ready.options(settings, job.config, job.shape));
  return {std::move(job), std::move(memory)};
}

}  // namespace octavo
