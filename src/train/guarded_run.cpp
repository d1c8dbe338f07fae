#include "train/guarded_run.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/log.h"
#include "infer/placed_model.h"
#include "io/checksum.h"
#include "parallel/world.h"
#include "train/objectives/rollout_engine.h"
#include "train/stop_signal.h"

namespace octavo {
namespace {

/// Returns the scales that go with them.
SavedScales set_weights(const Trainer& trainer, const TrainSettings& settings, const InitialModel& initial,
                        const ResumePoint& checkpoint) {
  const Model& model = trainer.model();
  if (model.lora()) note("LoRA: {} are trained.", format_count(model.trained_layout().count(), "parameter"));
  if (checkpoint) {
    note("Resuming from {}.", checkpoint->folder.string());
    if (model.lora()) initial.frozen().value().load_weights(trainer.backend(), model);
    return load_checkpoint(checkpoint->folder, trainer, checkpoint->state);
  }
  if (initial.weights()) {
    initial.load(trainer.backend(), model);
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

std::string course_of(const TrainSettings& settings, const RateSchedule& rates) {
  const ObjectiveSettings& loss = settings.objective;
  const AdamSettings& adam = settings.step.adam;
  return checksum_of_text(fmt::format(
      "{} {} {}{} {}", rates.planned_steps(), rates.warmup, loss.rollouts.reward.name,
      rates.kind == ScheduleKind::cosine ? "" : name_of(rates.kind),
      fmt::join(
          std::array{rates.peak, rates.final_share, adam.beta1, adam.beta2, adam.weight_decay, adam.clip, loss.dropout,
                     loss.label_smoothing, loss.temperature, loss.kl_mix, loss.entropy_share, loss.beta},
          " ")));
}

Fallback leaders_fallback(const EventLog& events) {
  const nlohmann::json fields = nlohmann::json::parse(world().ask_leader([&] {
    const Fallback own = events.fallback();
    return nlohmann::json{own.recipe, own.layers, own.bf16}.dump();
  }));
  return {fields[0], fields[1], fields[2]};
}

class GuardedRun {
 public:
  GuardedRun(const RunSetting& run, TrainingJob job, ResumePoint checkpoint)
      : run_(run),
        job_(std::move(job)),
        checkpoint_(std::move(checkpoint)),
        events_(RunFolder::events_in(run.settings.out)),
        fallback_(leaders_fallback(events_)) {
    if (run.settings.guard.reset) fallback_ = {};
    if (!fallback_.flags().empty() && run.settings.step.precision.compute == Precision::fp8) {
      note("The guard has moved this run to {}; --reset-guard undoes that.", fallback_.flags());
    }
    if (run.settings.resume && !checkpoint_) note("There is no whole checkpoint to resume, so the run starts afresh.");
    if (checkpoint_ && job_.state.healthy_step == 0 && !can_start_again()) job_.state.healthy_step = job_.state.step;
    undo_fall();
  }

  TrainSummary finish() {
    for (;;) {
      const TrainSettings settings = settings_now();
      try {
        return attempt(settings);
      } catch (const GuardStop& stop) {
        const bool in_fp8 = settings.step.precision.compute == Precision::fp8;
        if (!stop.may_go_on || !in_fp8) give_up(stop, in_fp8);
        go_back(stop, settings);
      } catch (const RewardFailure& failure) {
        if (has_begun_ && world().leads()) events_.add_failure(store().steps().at(0), failure.what());
        throw;
      }
    }
  }

 private:
  const CheckpointStore& store() const { return run_.folder.value().checkpoints(); }

  /// From step 0. The first weights may have gone, and a final model must not be left without a checkpoint.
  bool can_start_again() const {
    return !world().any((run_.initial.weights() && !std::filesystem::exists(run_.settings.model)) ||
                        std::filesystem::exists(run_.folder.value().model()));
  }

  TrainerOptions options_for(const TrainSettings& settings) const {
    return trainer_options(settings, run_.initial, run_.backend, run_.mesh, job_.config, job_.shape);
  }

  TrainSettings settings_now() const {
    TrainSettings settings = run_.settings;
    if (fallback_.flags().empty()) return settings;
    fallback_.apply(settings.step.precision, run_.backend.info());
    try {
      world().fail_together<InputError>([&] { Trainer::plan(run_.backend, options_for(settings)); });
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
    folder.begin(job_.state.step, fallen_to_, run_.settings_toml());
    std::vector<std::filesystem::path> dropped;
    for (const InputReport& input : job_.data.inputs) {
      if (!input.noise_list.empty()) dropped.push_back(input.noise_list);
    }
    folder.keep_dropped(dropped);
    // In case a kill came just before.
    if (checkpoint_) world().on_leader([&] { folder.checkpoints().prune(settings.keep, job_.state); });
    if (settings.guard.reset) events_.add_reset(job_.state.step);
    if (run_.control.stops_on_signals) handlers_.emplace();
    has_begun_ = true;
  }

  TrainSummary attempt(const TrainSettings& settings) {
    Trainer trainer(run_.backend, options_for(settings));
    note("Memory plan: {}.", trainer.memory().describe());
    const Objective::Parts parts{settings, job_, run_.initial, trainer};
    const std::unique_ptr<Objective> objective = Objective::open(parts);
    SavedScales scales;
    world().patiently([&] { scales = set_weights(trainer, settings, run_.initial, checkpoint_); });
    if (!has_begun_) begin(trainer);
    const bool has_work = job_.state.step < job_.rates.steps || world().any(world().leads() && events_.is_open());
    if (has_work) {
      events_.add_start({job_.state.step, job_.rates.steps, run_.backend.info(), settings.step.precision,
                         trainer.memory().total(), course_of(settings, job_.rates), run_.mesh.shape});
    }
    TrainSummary summary =
        TrainingLoop(parts, job_.rates, *objective, run_.folder.value(), events_, run_.control).run(scales, has_work);
    if (!summary.stopped && summary.validation && earlier_best_ && *earlier_best_ < summary.validation->loss) {
      warn("the shorter run reached a lower validation loss, {:.4f}; if it finished, its model is in {}",
           *earlier_best_, (settings.out / "replaced").string());
    }
    summary.precision = settings.step.precision.compute;
    if (run_.settings.step.precision.compute == Precision::fp8) summary.guard_flags = fallback_.flags();
    summary.peak_bytes =
        world().largest(std::max({summary.peak_bytes, run_.backend.used_memory(), trainer.memory().total()}));
    if (has_work)
      events_.add_end(summary.state.step, summary.stopped ? std::vector<int64_t>() : summary.saved_steps,
                      summary.peak_bytes);
    return summary;
  }

  /// Leaves the job at an earlier checkpoint, or at its start.
  void return_to(const ResumePoint& earlier) {
    checkpoint_ = earlier;
    const RunState reached = earlier ? earlier->state : RunState();
    RunState& state = job_.state;
    state.step = state.healthy_step = reached.step;
    state.rows_seen = reached.rows_seen;
    state.skipped_steps = reached.skipped_steps;
    state.loss = reached.loss;
    state.best.clear();
    state.unranked.erase(state.unranked.upper_bound(state.step), state.unranked.end());
    for (const BestValidation& one : reached.best) {
      if (!world().any(std::filesystem::exists(store().path_of(one.step)))) continue;
      if (reached.valid_fingerprint == state.valid_fingerprint) {
        state.best.push_back(one);
      } else {
        state.unranked.insert(one.step);
      }
    }
    RateSchedule& rates = job_.rates;
    if (state.held_step > state.step) state.held_step.reset();
    rates.least_hold = state.held_step.value_or(state.step);
    if (rates.plateau && rates.plateau->step > state.step) {
      state.planned_steps = rates.steps = rates.planned_steps();
      rates.plateau.reset();
      state.plateau.reset();
    }
  }

  /// A run that is lengthened after its rate has begun to fall goes on from before that.
  void undo_fall() {
    RunState& state = job_.state;
    if (!checkpoint_ || !state.held_step || job_.rates.steps <= checkpoint_->state.planned_steps) return;
    const int64_t held = *std::exchange(state.held_step, {});
    const ResumePoint before = held < state.step ? store().newest_whole(held) : checkpoint_;
    if (!before || before->state.step != held) {
      if (held > 0)
        warn("the checkpoint of step {}, from before the rate fell, has gone, so the rate rises again", held);
    } else if (held < state.step) {
      note("To lengthen the run, it goes back to step {}, before its rate began to fall.", held);
      fallen_to_ = state.step;
      if (!state.best.empty()) earlier_best_ = state.best.front().loss;
      return_to(before);
    }
    job_.rates.least_hold = state.step;
    if (job_.rates.last_held_step() == state.step) state.held_step = state.step;
  }

  /// Gives whether there is a healthy state, and if so leaves the job and the folder at it.
  bool return_to_health(const GuardStop& stop) {
    const ResumePoint healthy = store().newest_whole(stop.healthy_step);
    if (!healthy && checkpoint_ && !can_start_again()) return false;
    return_to(healthy);
    world().on_leader([&] { store().abandon_after(job_.state.step); });
    return true;
  }

  void go_back(const GuardStop& stop, const TrainSettings& settings) {
    if (!return_to_health(stop)) give_up(stop, true);
    fallback_ =
        fallback_.after(stop.alarm, settings.step.precision, std::ssize(job_.config.layers), run_.backend.info());
    events_.add_action(stop.alarm, job_.state.step, fallback_);  // last, so a kill before it only repeats the alarm
    warn("step {}: {}. The guard goes back to step {}, and on with {}", stop.alarm.step, describe(stop.alarm),
         job_.state.step, fallback_.flags());
  }

  [[noreturn]] void give_up(const GuardStop& stop, bool in_fp8) {
    const std::string cause =
        in_fp8 ? "FP8 may be the cause"
               : fmt::format("{}, so FP8 is not the cause: look at the rate, the data and the starting weights",
                             fallback_.bf16 ? "BF16 fails too" : "It has no FP8");
    std::string place = "No healthy checkpoint is left, so start a new run";
    if (return_to_health(stop)) {
      place = checkpoint_
                  ? fmt::format("--resume goes on from the healthy checkpoint of step {}; try it", job_.state.step)
                  : "No checkpoint is healthy, so --resume starts afresh; try it";
    }
    const char* other = in_fp8                       ? "--guard on or --precision bf16"
                        : stop.alarm.cause == "loss" ? "--guard warn to go on regardless"
                                                     : "a longer --warmup";
    const std::string message = fmt::format("the run has diverged by step {}: {}. {}. {} with a lower --lr, or {}",
                                            stop.alarm.step, describe(stop.alarm), cause, place, other);
    world().on_leader([&] { events_.add_divergence(stop.alarm.step, message); });
    throw Diverged(message);
  }

  const RunSetting& run_;
  TrainingJob job_;
  ResumePoint checkpoint_;
  EventLog events_;
  Fallback fallback_;
  std::optional<StopSignal> handlers_;
  std::optional<int64_t> fallen_to_;    ///< the step that a lengthened run has gone back from
  std::optional<double> earlier_best_;  ///< the lowest validation loss up to that
  bool has_begun_ = false;
};

}  // namespace

TrainSummary run_guarded(const RunSetting& run, TrainingJob job, ResumePoint checkpoint) {
  return GuardedRun(run, std::move(job), std::move(checkpoint)).finish();
}

TrainerOptions trainer_options(const TrainSettings& settings, const InitialModel& initial, const Backend& backend,
                               const Mesh& mesh, const ModelConfig& config, const BatchShape& shape) {
  const ObjectiveSettings& objective = settings.objective;
  TrainerOptions options = settings.step.trainer_options(config, mesh);
  options.shape = shape;
  options.inspects = settings.guard.health_every != 0;
  options.dropout = objective.dropout;
  options.label_smoothing = objective.label_smoothing;
  options.takes_logprob_gradients = objective.rows() != RowUse::examples;
  if (objective.kind == ObjectiveKind::grpo) {
    options.temperature = objective.temperature;
    options.plan_engine = [engine = RolloutEngine(settings, initial, shape)](Backend& device, const Model& model) {
      return engine.plan(device, model);
    };
  }
  if (objective.has_soft_targets()) {
    const ModelSource teacher(initial.teacher().value(), settings.step.teacher_numerics(), backend.info());
    options.teacher = {teacher.config,
                       teacher.numerics,
                       {static_cast<float>(objective.kl_mix), static_cast<float>(objective.temperature),
                        static_cast<float>(objective.entropy_share)}};
  }
  return options;
}

}  // namespace octavo
