#include "train/loop.h"

#include <fmt/format.h>

#include "core/log.h"
#include "parallel/world.h"
#include "train/checkpoints/best_model.h"
#include "train/objectives/rollouts.h"
#include "train/stop_signal.h"

namespace octavo {
namespace {

// A skipped step changes no weight, so a model that fails on batch after batch will fail on all.
constexpr int64_t kSkipsThatEndARun = 100;
constexpr int64_t kMostFinalSkips = 3;
constexpr int64_t kMostAveraged = 3;

}  // namespace

TrainingLoop::TrainingLoop(const Objective::Parts& parts, RateSchedule& rates, Objective& objective,
                           const RunFolder& folder, const EventLog& events, const TrainControl& control)
    : settings_(parts.settings),
      job_(parts.job),
      rates_(rates),
      folder_(folder),
      events_(events),
      trainer_(parts.trainer),
      objective_(objective),
      control_(control),
      guard_(parts, folder, events),
      progress_(job_.rates.steps, trainer_.backend().info()),
      checkpoints_(trainer_, job_, folder.checkpoints(), settings_.keep),
      chrf_(trainer_, job_, parts.initial),
      summary_{.state = job_.state, .device = trainer_.backend().info().name} {
  if (world().leads()) metrics_.emplace(folder, job_.state.step);
}

TrainSummary TrainingLoop::run(const SavedScales& scales, bool has_work) {
  bool saves = false;
  try {
    objective_.start(scales);
    guard_.start(objective_);
    if (job_.state.step < job_.rates.steps) {
      take_steps();
    } else if (job_.valid && has_work) {
      catch_up_validation();
    } else if (job_.valid) {
      validate();
    }
    saves = !summary_.stopped && choose_final_weights(has_work);
  } catch (const RewardFailure& failure) {
    while (trainer_.in_flight() > 0) finish_step(false);
    if (summary_.saved_steps.empty()) save(true);  // or else the trainer may have other weights by now
    summary_.stop_signal = stop_signal();
    summary_.stopped = summary_.stop_signal != 0;
    if (summary_.stopped) return summary_;
    throw RewardFailure(fmt::format("{}. The run is saved in {}; once the program is mended, go on with --resume",
                                    failure.what(), summary_.result.string()));
  } catch (const GuardStop&) {
    checkpoints_.finish();
    throw;
  } catch (const OutputNotFinite&) {
    checkpoints_.finish();
    guard_.abort({"non-finite", summary_.state.step + 1, "the model's samples are not finite"}, summary_.state);
  }
  summary_.peak_bytes = trainer_.backend().used_memory();
  if (saves) save_final_model(trainer_, job_, folder_);
  if (!summary_.stopped) summary_.result = folder_.model();
  return summary_;
}

bool TrainingLoop::choose_final_weights(bool has_work) {
  const RunState& state = summary_.state;
  const std::vector last{state.step};
  summary_.saved_steps = last;
  summary_.result = folder_.checkpoints().path_of(state.step);
  if (state.best.empty() && !state.unranked.empty()) keep_if_best(summary_.validation);  // the run had finished
  if (state.best.empty()) return true;
  if (state.initial_loss && *state.initial_loss <= state.best.front().loss) {
    warn(
        "no step beat the starting model's validation loss of {:.4f}, so the last is saved; try a lower --lr, or other "
        "data",
        *state.initial_loss);
    return true;
  }
  if (settings_.final_model == FinalModel::last) return true;
  BestModel best(trainer_, folder_.checkpoints(), state);
  if (best.lacks_some() && !has_work && world().any(std::filesystem::exists(folder_.model()))) {
    note("Some of the best checkpoints have gone, so the model stays as it is. The losses below are the last step's.");
    return false;
  }
  const std::optional<Evaluation> of_last = summary_.validation;
  bool is_whole = true;
  const auto loss = [&] {
    const std::optional<Evaluation> measured = measure();
    is_whole = is_whole && measured.has_value();
    return measured ? std::optional(measured->loss) : std::nullopt;
  };
  best.rank_again(loss);
  std::vector<int64_t> steps = best.load(loss);
  if (is_whole && steps != last)
    is_whole =
        validate(fmt::format("{} {}", steps.size() > 1 ? "the mean of steps" : "back at step", fmt::join(steps, ", ")))
            .has_value();
  if (is_whole && steps != last && settings_.objective.label_smoothing > 0 && of_last &&
      is_better_translator(*of_last, summary_.validation.value(), state) && best.load_last()) {
    note("The last step translates as well or better, so it is saved in its place.");
    steps = last;
    summary_.validation = of_last;
  }
  summary_.saved_steps = steps;
  if (!is_whole) stop_in_validation();
  return is_whole;
}

void TrainingLoop::stop_in_validation() {
  summary_.stop_signal = stop_signal();
  summary_.stopped = true;
  summary_.result = folder_.checkpoints().path_of(summary_.state.step);
}

void TrainingLoop::take_steps() {
  if (job_.state.step == 0 && job_.valid && job_.start != Start::random_weights) {
    const std::optional<Evaluation> initial = validate();
    summary_.validation.reset();
    if (!initial) {
      save(true);
      return stop_in_validation();
    }
    if (std::isfinite(initial->loss)) summary_.state.initial_loss = initial->loss;
  }
  for (int64_t step = job_.state.step + 1; step <= job_.rates.steps && !summary_.stopped; ++step) {
    if (expects_save()) checkpoints_.prepare();
    if (guard_.inspects(step)) trainer_.inspect_next();
    in_flight_.push_back(objective_.submit(step));
    if (step == settings_.stop_at) is_asked_to_stop_ = true;
    checkpoints_.check();
    if (trainer_.in_flight() == Trainer::kStepsInFlight) finish_step(false);
    // Without a pause, the next step is prepared while this one runs.
    if (stop_signal() != 0 || is_asked_to_stop_ || save_is_due(step) || validation_is_due(step) ||
        step == rates_.last_held_step())
      pause_after(step);
  }
}

void TrainingLoop::catch_up_validation() {
  const std::optional<Evaluation> validation = validate();
  if (!validation) return stop_in_validation();
  if (metrics_) metrics_->complete(summary_.state.step, *validation);
  if (keep_if_best(validation)) save(true);
}

int TrainingLoop::stop_signal() const {
  return control_.stops_on_signals ? static_cast<int>(world().largest(StopSignal::received())) : 0;
}

void TrainingLoop::pause_after(int64_t step) {
  const bool is_best = finish_step(validation_is_due(step));
  const bool begins_fall = follow_schedule(step);
  const bool is_last = step == job_.rates.steps;
  if (is_last && skipped_in_a_row_ >= std::min(kMostFinalSkips, step)) report_divergence();
  const bool is_done = is_last && (!job_.valid || summary_.validation);
  if (!is_done) summary_.stop_signal = stop_signal();
  summary_.stopped = !is_done && (summary_.stop_signal != 0 || is_asked_to_stop_);
  // While steps are being skipped, new checkpoints would only push out the sound ones.
  const bool ends_run = is_last || summary_.stopped;
  if (ends_run || is_best || begins_fall || (save_is_due(step) && skipped_in_a_row_ == 0)) save(ends_run);
}

bool TrainingLoop::follow_schedule(int64_t step) {
  RunState& state = summary_.state;
  const int64_t patience = settings_.patience.value();
  const bool has_stalled = patience > 0 && validation_is_due(step) && !state.best.empty() &&
                           step - state.best.front().step >= patience * settings_.valid_every.value();
  if (has_stalled && rates_.fall_after(step)) {
    state.plateau = step;
    state.planned_steps = rates_.steps;
    events_.add_plateau(step, rates_.steps);
    note("The validation loss has not improved since step {}, so the rate now falls, and the run ends at step {}.",
         state.best.front().step, rates_.steps);
  }
  if (rates_.last_held_step() != step) return false;
  state.held_step = step;
  return true;
}

bool TrainingLoop::validation_is_due(int64_t step) const {
  return job_.valid && (step == job_.rates.steps || (settings_.valid_every && step % *settings_.valid_every == 0));
}

bool TrainingLoop::save_is_due(int64_t step) const {
  if (step == job_.rates.steps) return true;
  if (settings_.save_every) return step % *settings_.save_every == 0;
  return has_waited(1);
}

bool TrainingLoop::expects_save() const {
  const auto comes_early = [&](std::optional<int64_t> every) { return every && *every < job_.rates.steps; };
  if ((job_.valid && comes_early(settings_.valid_every)) || rates_.last_held_step() > summary_.state.step) return true;
  return settings_.save_every ? comes_early(settings_.save_every) : has_waited(0.5);
}

bool TrainingLoop::has_waited(double share) const {
  return world().any(std::chrono::duration<double>(Clock::now() - last_save_).count() >=
                     share * 60 * settings_.save_minutes.value());
}

bool TrainingLoop::finish_step(bool with_validation) {
  StepResult step = trainer_.collect();
  const double flops = in_flight_.front().flops;
  step.loss = in_flight_.front().loss.value_or(step.loss);
  step.figures = std::move(in_flight_.front().figures);
  in_flight_.pop_front();
  RunState& state = summary_.state;
  state.step = step.step;
  state.rows_seen += state.rows_per_step;
  state.loss = std::isfinite(step.loss) ? std::optional(step.loss) : std::nullopt;
  summary_.tokens += step.tokens;
  summary_.step_seconds += step.seconds;
  progress_.add(step, flops);
  if (step.step == 1 && state.initial_loss) step.figures.emplace_back("initial_valid_loss", *state.initial_loss);

  std::optional<Evaluation> validation;
  try {
    if (with_validation) validation = validate();
  } catch (const RewardFailure&) {
    if (metrics_) metrics_->add(step, flops, {});
    count_skip(step);
    throw;
  }
  if (metrics_) metrics_->add(step, flops, validation);
  if (control_.on_step && !control_.on_step(step, job_.rates.steps, validation)) is_asked_to_stop_ = true;
  count_skip(step);
  guard_.add(step, state);
  return keep_if_best(validation);
}

bool TrainingLoop::keep_if_best(const std::optional<Evaluation>& validation) {
  const int64_t most = settings_.final_model == FinalModel::last ? 1 : std::min(settings_.keep, kMostAveraged);
  return validation && rank_validation(summary_.state, validation->loss, most);
}

void TrainingLoop::count_skip(const StepResult& step) {
  skipped_in_a_row_ = step.skipped ? skipped_in_a_row_ + 1 : 0;
  if (!step.skipped) return;
  const int64_t skipped = ++summary_.state.skipped_steps;
  warn("step {} is skipped, because its loss or gradient is not finite ({} skipped so far)", step.step, skipped);
  if (skipped_in_a_row_ == kSkipsThatEndARun) report_divergence();
}

void TrainingLoop::report_divergence() const {
  const RunState& state = summary_.state;
  guard_.abort({"non-finite", state.step,
                fmt::format("every step from {} on was skipped as not finite ({} skipped in all)",
                            state.step - skipped_in_a_row_ + 1, state.skipped_steps)},
               state);
}

std::optional<Evaluation> TrainingLoop::measure() {
  return objective_.validate([this] { return stop_signal() != 0 && world().any(StopSignal::is_overdue()); });
}

std::optional<Evaluation> TrainingLoop::validate(const std::string& subject) {
  std::optional<Evaluation> result = measure();
  if (result) {
    if (std::isfinite(result->loss) && stop_signal() == 0) result->chrf = chrf_.measure();
    std::string more = result->figures.empty() ? fmt::format(", {:.4f} bits a byte", result->bits_per_byte) : "";
    for (const auto& [name, value] : result->figures) more += fmt::format(", {} {:.4f}", name, value);
    if (result->chrf) more += fmt::format(", chrF {:.1f}", *result->chrf);
    note("{}: validation loss {:.4f}{}", subject, result->loss, more);
  }
  summary_.validation = result;
  return result;
}

void TrainingLoop::save(bool ends_run) {
  summary_.result = folder_.checkpoints().path_of(summary_.state.step);
  if (metrics_) metrics_->sync();
  guard_.before_save(summary_.state);
  checkpoints_.save({.state = summary_.state, .prune = skipped_in_a_row_ == 0, .in_background = !ends_run});
  last_save_ = Clock::now();
}

}  // namespace octavo
