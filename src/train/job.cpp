#include "train/job.h"

#include <algorithm>

#include "core/log.h"
#include "data/chat_choice.h"

namespace octavo {
namespace {

constexpr int64_t kMostSteps = INT32_MAX;
/// Packing can put a small set of examples into very few rows.
constexpr int64_t kFewStepsInAnEpoch = 16;
constexpr int64_t kFewSteps = 30;

/// Makes the saved model prompt and stop as it is about to be taught.
void adapt_to_examples(ModelChoice& model, const RowSummary& summary) {
  if (summary.has_chats) model.tokenizer = with_some_chat_template(model.tokenizer);
  for (const LanguagePair& pair : summary.pairs) model.translation.add(pair);
  if (!summary.pairs.empty()) model.config.translation = model.translation;

  std::vector<int32_t>& ends = model.config.end_tokens;
  const auto stop_at = [&](std::optional<int32_t> token) {
    if (token && std::ranges::find(ends, *token) == ends.end()) ends.push_back(*token);
  };
  stop_at(model.tokenizer.end_token());
  if (summary.has_chats || (!summary.pairs.empty() && model.translation.chat)) {
    stop_at(ChatTemplate::of(model.tokenizer).value().end_of_turn());
  }
}

TrainingJob load_data(const DataSettings& data, ModelChoice model, Inputs inputs) {
  const std::filesystem::path cache = choose_cache_folder(data.cache);
  const std::vector<TokenizedInput> train = tokenize_inputs(inputs.train, model.tokenizer, model.translation, cache);
  if (std::ranges::any_of(train, [](const TokenizedInput& input) { return input.examples != nullptr; })) {
    adapt_to_examples(model, summarize(train));
  }
  std::optional<HeldOut> held_out;
  if (data.valid_split) held_out.emplace(train, *data.valid_split);
  DatasetOptions options{.length = model.state.sequence,
                         .positions = model.config.most_positions(),
                         .long_examples = data.long_examples,
                         .seed = static_cast<uint64_t>(model.state.seed),
                         .held_out = held_out ? &*held_out : nullptr};
  TrainingJob job{model.tokenizer, model.config, Dataset::select(train, model.tokenizer, options), {}, model.state};
  job.state.data_fingerprint = job.data.fingerprint;
  if (model.has_weights) job.start = job.data.total(&InputReport::answered) > 0 ? Start::fine_tuning : Start::more_text;
  if (!job.state.lora.empty()) job.start = Start::lora;
  job.lineage = model.lineage;
  if (inputs.valid.empty() && !held_out) return job;

  options.use = DatasetOptions::Use::measuring;
  options.seed = 0;
  const std::vector<TokenizedInput> valid =
      held_out ? train : tokenize_for_measuring(std::move(inputs.valid), model.tokenizer, model.translation, cache);
  job.state.valid_fingerprint = job.valid.emplace(Dataset::select(valid, model.tokenizer, options)).fingerprint;
  return job;
}

TrainingJob load_items(const TrainSettings& settings, ModelChoice model, Inputs inputs) {
  const ExampleEncoder encoder(model.tokenizer, model.translation);
  for (std::vector<Input>* part : {&inputs.train, &inputs.valid}) {
    for (Input& input : *part) assume_trained_languages(input, model.translation);
  }
  const auto items = std::make_shared<Items>(Items::read(inputs.train, encoder, model.state.sequence));
  std::shared_ptr<Items> valid;
  if (settings.data.valid_split) valid = std::make_shared<Items>(items->hold_out(*settings.data.valid_split));
  if (!inputs.valid.empty()) valid = std::make_shared<Items>(Items::read(inputs.valid, encoder, model.state.sequence));
  const bool has_reward = settings.objective.kind == ObjectiveKind::grpo;
  if (has_reward) {
    const std::unique_ptr<Reward> reward = Reward::open(settings.objective.rollouts.reward);
    reward->check(*items);
    if (valid) reward->check(*valid);
  }
  adapt_to_examples(model, items->summary);
  TrainingJob job{.tokenizer = model.tokenizer,
                  .config = model.config,
                  .data = dataset_of(items),
                  .state = model.state,
                  .start = has_reward ? Start::rewards : Start::preferences,
                  .lineage = model.lineage,
                  .items = items,
                  .valid_items = valid};
  job.state.data_fingerprint = job.data.fingerprint;
  if (valid) job.state.valid_fingerprint = job.valid.emplace(dataset_of(valid)).fingerprint;
  // Two rewards' values do not compare. A program's folder may move.
  if (valid && has_reward)
    job.state.valid_fingerprint +=
        " " + std::filesystem::path(settings.objective.rollouts.reward.name).filename().string();
  return job;
}

RunState resumed_state(const CheckpointStore::Found& checkpoint, const RunState& wanted) {
  RunState state = checkpoint.state;
  if (state.data_fingerprint != wanted.data_fingerprint) {
    refuse_resume(checkpoint,
                  "it was trained on other data: its text, the order of its files, or a flag that makes or mixes its "
                  "examples differs");
  }
  if (state.valid_fingerprint != wanted.valid_fingerprint && state.best) {
    note("The validation has changed, so the best validation loss starts anew.");
    state.best.reset();
  }
  state.valid_fingerprint = wanted.valid_fingerprint;
  return state;
}

void fit_batch_to_data(StepSettings& step, TrainingJob& job) {
  const int64_t rows = job.data.loader.sizes().training_rows / kFewStepsInAnEpoch / step.layout.shape().data;
  step.batch = std::clamp<int64_t>(rows, 1, step.batch.value());
  job.state.rows_per_step = step.rows_per_step();
}

int64_t count_steps(TrainSettings& settings, const TrainingJob& job) {
  if (settings.steps) return *settings.steps;
  const bool asked = settings.epochs.has_value();
  const double epochs = settings.epochs.emplace(settings.epochs.value_or(defaults_for(job.start).epochs));
  const double exact = epochs * static_cast<double>(settings.objective.reuse) *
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

RateSchedule resolve_rates(TrainSettings& settings, const TrainingJob& job) {
  const Defaults defaults = defaults_for(job.start);
  const int64_t steps = job.state.planned_steps;
  const double rate = settings.learning_rate.emplace(settings.learning_rate.value_or(
      defaults.rate_for(job.config.width) * (job.items && !job.state.lora.empty() ? 10 : 1)));
  const int64_t warmup = settings.warmup.emplace(settings.warmup.value_or(defaults.warmup_for(steps)));
  if (warmup > steps) warn("--warmup {} is longer than the run, so the rate never reaches --lr", warmup);
  if (!settings.has_weight_decay) settings.step.adam.weight_decay = defaults.weight_decay;
  return {rate, warmup, steps, settings.final_rate_share};
}

/// Attention on packed documents costs by their most and their longest, so both are those that will really occur.
BatchShape shape_of(const TrainingJob& job, int64_t rows) {
  const RunState& state = job.state;
  if (!job.data.has_examples() && !(job.valid && job.valid->has_examples()))
    return BatchShape::rows(rows, state.sequence);
  const RowLoader& loader = job.data.loader;
  BatchShape shape{rows * state.sequence, loader.sizes().longest,
                   // A finished run that is started again rehearses on the step after its last.
                   loader.most_shuffled_documents(state.planned_steps + 1, state.rows_per_step, rows, state.seed),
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

}  // namespace

TrainingJob prepare_job(TrainSettings& settings, const ModelChoice& choice, Inputs inputs,
                        const ResumePoint& checkpoint) {
  TrainingJob job = settings.objective.rows() == RowUse::examples ? load_data(settings.data, choice, std::move(inputs))
                                                                  : load_items(settings, choice, std::move(inputs));
  if (checkpoint) job.state = resumed_state(*checkpoint, job.state);
  if (choice.has_weights && job.data.has_examples() && choice.has_default_batch) fit_batch_to_data(settings.step, job);

  const int64_t steps = job.state.planned_steps = count_steps(settings, job);
  if (checkpoint && job.state.step > steps) {
    refuse_resume(*checkpoint,
                  fmt::format("it is already past the {} that are asked for", format_count(steps, "step")));
  }
  job.rates = resolve_rates(settings, job);
  if (const int64_t readers = settings.step.layout.shape().data; readers > 1) {
    settings.step.global_batch = job.state.rows_per_step;
    if (job.state.rows_per_step < readers) {
      reject("a step of {} leaves some of {} data-parallel ranks without any; use fewer ranks, or --tensor-parallel",
             format_count(job.state.rows_per_step, "row"), readers);
    }
  }
  const int64_t rows = settings.step.batch.value();
  job.shape = job.items ? shape_of_items(job, settings.objective, rows) : shape_of(job, rows);
  if (!settings.save_every) settings.save_minutes = settings.save_minutes.value_or(10);
  if (job.valid)
    settings.valid_every = settings.valid_every.value_or(std::clamp<int64_t>(ceil_div(steps, 10), 10, 1000));
  return job;
}

}  // namespace octavo
