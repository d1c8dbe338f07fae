#include "train/job.h"

#include <algorithm>

#include "core/log.h"
#include "data/cache/first_rules.h"
#include "train/job_data.h"

namespace octavo {
namespace {

constexpr int64_t kMostSteps = INT32_MAX;
constexpr int64_t kFewSteps = 30;

/// A run that began under older rules read all of its rows then, so those that are now found bad must not stop it.
JobData read_job_data(TrainSettings& settings, const ModelChoice& choice, Inputs& inputs,
                      const ResumePoint& checkpoint) {
  bool& skips = settings.data.rows.skip_bad_rows;
  if (checkpoint && checkpoint->state.data_rules < kDataRules && !skips && inputs.have_examples()) {
    try {
      return {settings, choice, inputs};
    } catch (const InputError&) {
      note("This run began under an older Octavo, which accepted more rows, so it goes on with --skip-bad-rows.");
    }
    skips = true;
    for (std::vector<Input>* part : {&inputs.train, &inputs.valid}) {
      for (Input& input : *part) input.options.skip_bad_rows = true;
    }
  }
  return {settings, choice, inputs};
}

/// Whether the first rules may have made other examples of the same files.
bool may_be_corrected(const Inputs& inputs, const TrainingJob& job) {
  const auto has_lost_rows = [&](const InputReport& input) {
    return input.overlapping > 0 && (job.items || input.examples == 0);
  };
  return inputs.held_out_files > 0 || std::ranges::any_of(job.data.inputs, has_lost_rows) ||
         std::ranges::any_of(inputs.train,
                             [&](const Input& input) { return has_corrected_rows(input, job.tokenizer); });
}

/// Naming the very same files for both is a choice, as for a check that a model can learn at all. A copy is a leak.
void refuse_hidden_overlap(const Inputs& inputs) {
  std::set<std::filesystem::path> validated;
  for (const Input& input : inputs.valid) {
    for (const CorpusFile& file : input.files) validated.insert(std::filesystem::weakly_canonical(file.path));
  }
  for (const Input& input : inputs.train) {
    for (const CorpusFile& file : input.files) {
      if (validated.contains(std::filesystem::weakly_canonical(file.path))) continue;
      reject(
          "all of {} overlaps the validation data, which is never trained on, so nothing is left; give "
          "--valid other data, or use --valid-split",
          input.name);
    }
  }
}

void fit_batch_to_data(StepSettings& step, TrainingJob& job) {
  step.batch = rows_for(job.start, job.data.loader.sizes().training_rows / step.accumulate.value(), job.state.sequence,
                        step.layout.shape().data, step.batch.value());
  job.state.rows_per_step = step.rows_per_step();
}

int64_t count_steps(TrainSettings& settings, TrainingJob& job, bool on_gpu) {
  if (settings.steps) return *settings.steps;
  const bool asked = settings.epochs.has_value();
  if (!asked) {
    const int64_t document = job.data.has_examples() ? 1 : job.state.sequence;  // examples are mostly short
    settings.epochs =
        epochs_for(job.start, job.amount, job.config.training_flops(document) + job.teacher_flops, on_gpu);
    job.is_cut_short = *settings.epochs < 1;
  }
  const double epochs = *settings.epochs;
  const std::optional<double>& planned = job.state.steps_per_epoch;
  const double exact = planned ? std::max(std::round(epochs * *planned), 1.0)
                               : epochs * static_cast<double>(settings.objective.reuse) *
                                     static_cast<double>(job.data.loader.sizes().training_rows) /
                                     static_cast<double>(job.state.rows_per_step);
  if (exact > kMostSteps) reject("--epochs comes to {:.3g} steps, and a run may have {}; lower it", exact, kMostSteps);
  if (!job.data.has_examples()) return std::max<int64_t>(static_cast<int64_t>(exact), 1);
  const auto steps = static_cast<int64_t>(std::ceil(exact));  // so that no example is passed over
  if (!asked && steps < kFewSteps) {
    warn("these examples make only {}; for more, lower --batch or --seq, or raise --epochs",
         format_count(steps, "step"));
  }
  return steps;
}

RateSchedule resolve_rates(TrainSettings& settings, const TrainingJob& job, int64_t steps) {
  const Defaults defaults = defaults_for(job.start);
  const double rate = settings.learning_rate.emplace(
      settings.learning_rate.value_or(defaults.rate_for(job.config.hidden_size, job.state.uses_muon) *
                                      (job.items && !job.state.lora.empty() ? 10 : 1)));
  const int64_t warmup = settings.warmup.emplace(settings.warmup.value_or(defaults.warmup_for(steps)));
  if (warmup > steps) warn("--warmup {} is longer than the run, so the rate never reaches --lr", warmup);
  ScheduleKind& kind = settings.schedule;
  if (kind == ScheduleKind::automatic) kind = settings.final_rate_share ? ScheduleKind::cosine : defaults.schedule;
  return {rate, warmup, steps, settings.final_rate_share.value_or(kind == ScheduleKind::cosine ? 0.1 : 0), kind};
}

/// A fall that the run has begun goes on from where it began, and one that it has not yet begun starts no earlier than
/// now.
void follow_checkpoint(const TrainSettings& settings, TrainingJob& job) {
  RunState& state = job.state;
  job.rates.least_hold = state.held_step.value_or(state.step);
  if (state.plateau && (settings.patience == 0 || !job.rates.fall_after(*state.plateau))) state.plateau.reset();
}

void resolve_regularization(TrainSettings& settings, const TrainingJob& job) {
  ObjectiveSettings& objective = settings.objective;
  const Regularization chosen = job.start == Start::random_weights
                                    ? regularization_for(job.amount, job.config, job.epochs(1), job.rates)
                                    : Regularization{.weight_decay = defaults_for(job.start).weight_decay};
  if (!settings.has_weight_decay) settings.step.adam.weight_decay = chosen.weight_decay;
  if (!settings.has_dropout) objective.dropout = chosen.dropout;
  if (!settings.has_label_smoothing && objective.kind == ObjectiveKind::language_model &&
      settings.step.layout.tensor == 1)
    objective.label_smoothing = chosen.label_smoothing;
}

/// A run keeps what it chose for its first length.
void warn_of_repeats(const TrainSettings& settings, const TrainingJob& job, int64_t earlier_steps) {
  const double epochs = job.epochs(1);
  const double earlier = epochs * static_cast<double>(earlier_steps) / static_cast<double>(job.rates.planned_steps());
  if (job.start != Start::random_weights || repeats_much(job.amount, earlier)) return;
  const Regularization wanted = regularization_for(job.amount, job.config, epochs, job.rates);
  if (settings.objective.dropout > 0 || wanted.dropout == 0) return;
  warn("the run keeps the regularization of its first length; for this one, give --dropout {:g} --weight-decay {:g}",
       wanted.dropout, wanted.weight_decay);
}

/// Attention on packed documents costs by their most and their longest, so both are those that will really occur.
BatchShape shape_of(const TrainingJob& job, int64_t rows) {
  const RunState& state = job.state;
  if (!job.data.has_examples() && !(job.valid && job.valid->has_examples()))
    return BatchShape::rows(rows, state.sequence);
  const RowLoader& loader = job.data.loader;
  BatchShape shape{rows * state.sequence, loader.sizes().longest,
                   // A finished run that is started again rehearses on the step after its last.
                   loader.most_shuffled_documents(std::max(state.planned_steps, job.rates.planned_steps()) + 1,
                                                  state.rows_per_step, rows, state.seed),
                   false};
  if (job.valid) {
    shape.longest = std::max(shape.longest, job.valid->loader.sizes().longest);
    shape.documents = std::max(shape.documents, job.valid->loader.most_documents_in_order(rows));
  }
  return shape;
}

/// A step's documents go into as many micro-batches as they need. One has no more room than `--batch` rows of `--seq`.
BatchShape shape_of_items(const TrainingJob& job, const ObjectiveSettings& objective, int64_t rows) {
  const int64_t sequence = job.state.sequence;
  int64_t longest = job.data.loader.sizes().longest;
  if (job.valid) longest = std::max(longest, job.valid->loader.sizes().longest);
  const int64_t usual = ceil_div(job.data.total(&InputReport::tokens), job.data.loader.sizes().rows);
  if (objective.kind != ObjectiveKind::grpo) {
    return {std::max(2 * longest, std::min(rows * sequence, rows * usual * 5 / 4)), longest, 2 * rows, false};
  }
  const int64_t documents = rows * objective.rollouts.samples;
  longest = std::min(longest + objective.rollouts.max_tokens, sequence);
  return {std::min(rows * sequence, documents * longest), longest, documents, false};
}

BatchShape shape_for(const TrainingJob& job, const TrainSettings& settings) {
  const int64_t rows = settings.step.batch.value();
  return job.items ? shape_of_items(job, settings.objective, rows) : shape_of(job, rows);
}

bool fits_in_memory(const JobData& data, const TrainSettings& settings, const MemoryCheck& check_memory) {
  try {
    TrainingJob job = data.trial();
    job.state.planned_steps = kMostSteps;  // so that the shape is that of any order of the rows
    check_memory(job.config, shape_for(job, settings));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

TrainingJob prepare_job(TrainSettings& settings, const ModelChoice& choice, Inputs inputs,
                        const ResumePoint& checkpoint, const MemoryCheck& check_memory) {
  JobData data = read_job_data(settings, choice, inputs, checkpoint);
  if (settings.step.has_default_sequence && !checkpoint) {
    lengthen_rows(settings.step, data.lengths(), choice.longest_row, settings.objective.rows() == RowUse::examples,
                  [&] { return fits_in_memory(data, settings, check_memory); });
  }
  const bool has_translations = data.has_translations();
  TrainingJob job = std::move(data).finish();
  if (checkpoint) {
    job.state = resumed_state(*checkpoint, job, settings, [&] { return may_be_corrected(inputs, job); });
  } else {
    require_translations(settings.data.rows, has_translations);
    if (!job.holds_out) refuse_hidden_overlap(inputs);
  }
  job.state.data_rules = kDataRules;
  if (choice.has_default_batch && (!choice.has_weights || job.data.has_examples()))
    fit_batch_to_data(settings.step, job);
  job.optimizer_reason = settings.step.choose_optimizer(job.config, choice.has_weights);
  job.state.uses_muon = settings.step.optimizer == OptimizerKind::muon;

  if (!settings.patience) settings.patience = settings.steps || settings.epochs || !job.valid ? 0 : kPatience;
  job.rates = resolve_rates(settings, job, count_steps(settings, job, choice.on_gpu));
  resolve_regularization(settings, job);
  if (checkpoint) {
    warn_of_repeats(settings, job, checkpoint->state.planned_steps);
    follow_checkpoint(settings, job);
  }
  if (job.rates.last_held_step() == job.state.step) job.state.held_step = job.state.step;
  const int64_t steps = job.state.planned_steps = job.rates.steps;
  if (checkpoint && job.state.step > steps) {
    refuse_resume(*checkpoint,
                  fmt::format("it is already past the {} that are asked for", format_count(steps, "step")));
  }
  if (const int64_t readers = settings.step.layout.shape().data; readers > 1) {
    settings.step.global_batch = job.state.rows_per_step;
    if (job.state.rows_per_step < readers) {
      reject("a step of {} leaves some of {} data-parallel ranks without any; use fewer ranks, or --tensor-parallel",
             format_count(job.state.rows_per_step, "row"), readers);
    }
  }
  job.shape = shape_for(job, settings);
  if (!settings.save_every) settings.save_minutes = settings.save_minutes.value_or(10);
  if (job.valid) {
    settings.valid_every =
        settings.valid_every.value_or(std::clamp<int64_t>(ceil_div(steps, settings.patience > 0 ? 20 : 10), 10, 1000));
  } else if (settings.valid_every) {
    warn("--valid-every does nothing without --valid");
  }
  if (settings.final_model == FinalModel::automatic) settings.final_model = FinalModel::best;
  return job;
}

}  // namespace octavo
