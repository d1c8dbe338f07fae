#include "train/guarded_run.h"

#include <fmt/format.h>

#include "core/log.h"
#include "infer/placed_model.h"
#include "train/stop_signal.h"

namespace octavo {
namespace {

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
  if (const std::optional<ModelFolder>& weights = origin.weights()) {
    weights->load_weights(trainer.backend(), model);
  } else {
    model.randomize(trainer.backend(), settings.step.seed);
  }
  return {};
}

std::string describe(const Alarm& alarm) {
  if (alarm.layers.empty()) return alarm.detail;
  return fmt::format("{} (layer{} {})", alarm.detail, alarm.layers.size() > 1 ? "s" : "",
                     fmt::join(alarm.layers, ", "));
}

class GuardedRun {
 public:
  GuardedRun(const RunSetting& run, TrainingJob job, ResumePoint checkpoint)
      : run_(run),
        job_(std::move(job)),
        checkpoint_(std::move(checkpoint)),
        events_(RunFolder::events_in(run.settings.out)),
        fallback_(events_.fallback()) {
    if (run.settings.guard.reset) fallback_ = {};
    if (!fallback_.flags().empty() && run.settings.step.precision.compute == Precision::fp8) {
      note("The guard has moved this run to {}; --reset-guard undoes that.", fallback_.flags());
    }
    if (run.settings.resume && !checkpoint_) note("There is no whole checkpoint to resume, so the run starts afresh.");
    // The starting weights may be gone, so a resumed run never goes back to them.
    if (checkpoint_ && job_.state.healthy_step == 0) job_.state.healthy_step = job_.state.step;
  }

  TrainSummary finish() {
    for (;;) {
      const TrainSettings settings = settings_now();
      try {
        return attempt(settings);
      } catch (const GuardStop& stop) {
        if (settings.step.precision.compute != Precision::fp8) give_up(stop.alarm.step, stop.alarm.detail);
        go_back(stop, settings);
      } catch (const Diverged& diverged) {
        give_up(diverged.step, diverged.detail);
      }
    }
  }

 private:
  TrainerOptions options_for(const TrainSettings& settings) const {
    return trainer_options(settings, run_.origin, run_.backend, job_.config, job_.shape);
  }

  TrainSettings settings_now() const {
    TrainSettings settings = run_.settings;
    if (fallback_.flags().empty()) return settings;
    fallback_.apply(settings.step.precision, run_.backend.info());
    try {
      Trainer::plan(run_.backend, options_for(settings));
    } catch (const InputError&) {
      note("That precision needs more memory than there is, so the run also takes --recompute.");
      settings.step.recompute = true;
      settings.step.recompute_layers.reset();
    }
    return settings;
  }

  void begin(const Trainer& trainer) {
    const TrainSettings& settings = run_.settings;
    const RunFolder& folder = run_.folder ? *run_.folder : run_.folder.emplace(settings.out, false);
    if (job_.state.step < job_.rates.steps) folder.require_space(checkpoint_size(trainer), settings.keep);
    folder.begin(job_.state.step, run_.settings_toml());
    if (checkpoint_) folder.checkpoints().prune(settings.keep, job_.state);  // in case a kill came just before
    if (settings.guard.reset) events_.add_reset(job_.state.step);
    if (run_.control.stops_on_signals) handlers_.emplace();
    has_begun_ = true;
  }

  TrainSummary attempt(const TrainSettings& settings) {
    Trainer trainer(run_.backend, options_for(settings));
    note("Memory plan: {}.", trainer.memory().describe());
    const Objective::Parts parts{settings, job_, run_.origin, trainer};
    const std::unique_ptr<Objective> objective = Objective::open(parts);
    const SavedScales scales = set_weights(trainer, settings, run_.origin, checkpoint_);
    if (!has_begun_) begin(trainer);
    const bool has_steps = job_.state.step < job_.rates.steps;
    if (has_steps) {
      events_.add_start(
          {job_.state.step, job_.rates.steps, run_.backend.info(), settings.step.precision, trainer.memory().total()});
    }
    TrainSummary summary = TrainingLoop(parts, *objective, run_.folder.value(), events_, run_.control).run(scales);
    summary.precision = settings.step.precision.compute;
    if (run_.settings.step.precision.compute == Precision::fp8) summary.guard_flags = fallback_.flags();
    summary.peak_bytes = std::max(run_.backend.used_memory(), trainer.memory().total());
    if (has_steps) events_.add_end(summary.state.step, !summary.stopped, summary.peak_bytes);
    return summary;
  }

  void go_back(const GuardStop& stop, const TrainSettings& settings) {
    const CheckpointStore& store = run_.folder.value().checkpoints();
    const bool had_checkpoint = checkpoint_.has_value();
    checkpoint_ = store.newest_whole(stop.healthy_step);
    if (had_checkpoint && !checkpoint_)
      give_up(stop.alarm.step, describe(stop.alarm) + ", and no healthy checkpoint is left");
    if (checkpoint_) {
      RunState state = checkpoint_->state;
      const bool has_best = state.best && state.valid_fingerprint == job_.state.valid_fingerprint &&
                            std::filesystem::exists(store.path_of(state.best->step));
      if (!has_best) state.best.reset();
      state.planned_steps = job_.state.planned_steps;
      state.valid_fingerprint = job_.state.valid_fingerprint;
      state.healthy_step = state.step;
      job_.state = state;
    }
    fallback_ = fallback_.after(stop.alarm, settings.step.precision, job_.config.layers, run_.backend.info());
    // In this order, a kill between the two only repeats the alarm.
    store.abandon_after(job_.state.step);
    events_.add_action(stop.alarm, job_.state.step, fallback_);
    warn("step {}: {}. The guard goes back to step {}, and on with {}", stop.alarm.step, describe(stop.alarm),
         job_.state.step, fallback_.flags());
  }

  [[noreturn]] void give_up(int64_t step, const std::string& detail) const {
    const bool in_fp8 = run_.settings.step.precision.compute == Precision::fp8 && !fallback_.bf16;
    const std::string message = fmt::format(
        "the run has diverged by step {}: {}. {} Its checkpoints are as they were; start again, or from one of them, "
        "with {}",
        step, detail,
        in_fp8 ? "FP8 may be the cause."
               : fmt::format("{}, so FP8 is not the cause: look at the rate, the data and the starting weights.",
                             fallback_.bf16 ? "BF16 fails too" : "It has no FP8"),
        in_fp8 ? "a lower --lr, --guard on or --precision bf16"
               : "a lower --lr or a longer --warmup, or with --guard warn to go on regardless");
    events_.add_divergence(step, message);
    throw Error(message);
  }

  const RunSetting& run_;
  TrainingJob job_;
  ResumePoint checkpoint_;
  EventLog events_;
  Fallback fallback_;
  std::optional<StopSignal> handlers_;
  bool has_begun_ = false;
};

}  // namespace

TrainSummary run_guarded(const RunSetting& run, TrainingJob job, ResumePoint checkpoint) {
  return GuardedRun(run, std::move(job), std::move(checkpoint)).finish();
}

TrainerOptions trainer_options(const TrainSettings& settings, const Origin& origin, const Backend& backend,
                               const ModelConfig& config, const BatchShape& shape) {
  const ObjectiveSettings& objective = settings.objective;
  TrainerOptions options = settings.step.trainer_options(config);
  options.shape = shape;
  options.inspects = settings.guard.health_every != 0;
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

}  // namespace octavo
