#include "train/job.h"

#include <algorithm>

#include "core/log.h"
#include "data/loader.h"
#include "model/family.h"
#include "train/evaluate.h"

namespace octavo {
namespace {

constexpr int64_t kMostSteps = INT32_MAX;

[[noreturn]] void refuse_resume(const CheckpointStore::Found& checkpoint, std::string_view difference) {
  reject(
      "cannot resume {}: {}. Leave that flag out to take the run's own from its run.toml, or start a new run in "
      "another "
      "--out (with --model {} to keep these weights)",
      checkpoint.folder.string(), difference, checkpoint.folder.string());
}

Tokenizer resumed_tokenizer(const TrainSettings& settings, const Origin& origin,
                            const CheckpointStore::Found& checkpoint) {
  Tokenizer tokenizer = Tokenizer::load(checkpoint.folder);
  const std::optional<Tokenizer> given = origin.given_tokenizer();
  if (given && given->fingerprint() != tokenizer.fingerprint()) refuse_resume(checkpoint, "it has another tokenizer");
  if (settings.vocabulary && settings.vocabulary != checkpoint.state.asked_vocabulary &&
      settings.vocabulary != tokenizer.size()) {
    refuse_resume(checkpoint, fmt::format("it has another shape: a vocabulary of {}, not --vocab {}", tokenizer.size(),
                                          *settings.vocabulary));
  }
  return tokenizer;
}

Tokenizer new_tokenizer(const Origin& origin, const Corpus& corpus) {
  std::optional<Tokenizer> given = origin.given_tokenizer();
  return given ? *given : origin.train_tokenizer(corpus);
}

/// All that can be checked before the text is tokenized.
void check_same_shape(const CheckpointStore::Found& checkpoint, const ModelConfig& config, const RunState& wanted) {
  const std::string changes = differences(read_config(checkpoint.folder / "config.json"), config);
  if (!changes.empty()) refuse_resume(checkpoint, "its model has another shape: " + changes);
  const auto same = [&](std::string_view what, int64_t saved, int64_t asked) {
    if (saved != asked) refuse_resume(checkpoint, fmt::format("it was trained with {} {}, not {}", what, saved, asked));
  };
  same("--seq", checkpoint.state.sequence, wanted.sequence);
  same("--batch × --accumulate =", checkpoint.state.rows_per_step, wanted.rows_per_step);
  same("--seed", checkpoint.state.seed, wanted.seed);
}

RunState resumed_state(const CheckpointStore::Found& checkpoint, const RunState& wanted) {
  RunState state = checkpoint.state;
  if (state.data_fingerprint != wanted.data_fingerprint) {
    refuse_resume(checkpoint, "it was trained on other data: the text of --data, or the order of its files, differs");
  }
  if (state.valid_fingerprint != wanted.valid_fingerprint && state.best) {
    note("The validation text has changed, so the best validation loss starts anew.");
    state.best.reset();
  }
  state.valid_fingerprint = wanted.valid_fingerprint;
  return state;
}

int64_t count_steps(TrainSettings& settings, const TokenStream& text, const RunState& state) {
  const int64_t rows = RowLoader(text, state.sequence).rows_per_epoch();
  if (rows == 0) {
    reject("the training text has {} tokens, and one row needs {}; add more text, or lower --seq", text.size(),
           state.sequence + 1);
  }
  if (settings.steps) return *settings.steps;
  settings.epochs = settings.epochs.value_or(1);
  const double steps = *settings.epochs * static_cast<double>(rows) / static_cast<double>(state.rows_per_step);
  if (steps > kMostSteps) reject("--epochs comes to {:.3g} steps, and a run may have {}; lower it", steps, kMostSteps);
  return std::max<int64_t>(static_cast<int64_t>(steps), 1);
}

RateSchedule resolve_rates(TrainSettings& settings, int64_t steps) {
  const int64_t usual = std::max(std::min<int64_t>(steps / 8, 100), std::min<int64_t>(steps / 100, 2000));
  const int64_t warmup = settings.warmup.emplace(settings.warmup.value_or(usual));
  if (warmup > steps) warn("--warmup {} is longer than the run, so the rate never reaches --lr", warmup);
  return {settings.learning_rate.value(), warmup, steps, settings.final_rate_share};
}

}  // namespace

Corpora Corpora::open(const TrainSettings& settings) {
  for (const std::filesystem::path& path : settings.data) {
    std::error_code absent;
    if (!std::filesystem::equivalent(path, settings.out, absent)) continue;
    reject("--out {} is also --data; give the run a folder of its own", settings.out.string());
  }
  Corpora corpora{Corpus::open(settings.data)};
  if (!settings.valid.empty()) corpora.valid = Corpus::open(settings.valid);
  if (settings.valid.empty() && settings.valid_every) warn("--valid-every does nothing without --valid");
  return corpora;
}

ModelChoice choose_model(TrainSettings& settings, const Origin& origin, const Corpus& corpus,
                         const ResumePoint& checkpoint) {
  const Tokenizer tokenizer =
      checkpoint ? resumed_tokenizer(settings, origin, *checkpoint) : new_tokenizer(origin, corpus);
  if (checkpoint && settings.tokenizer.empty()) settings.vocabulary = checkpoint->state.asked_vocabulary;
  ModelChoice choice{tokenizer,
                     origin.config_for(tokenizer),
                     {.seed = settings.step.seed,
                      .sequence = settings.step.sequence.value(),
                      .rows_per_step = settings.step.batch.value() * settings.step.accumulate.value(),
                      .asked_vocabulary = settings.vocabulary}};
  if (checkpoint) check_same_shape(*checkpoint, choice.config, choice.state);
  return choice;
}

Job prepare_job(TrainSettings& settings, const ModelChoice& choice, const Corpora& corpora,
                const ResumePoint& checkpoint) {
  const std::filesystem::path cache = choose_cache_folder(settings.cache);
  Job job{choice.tokenizer, choice.config, TokenStream::open(corpora.train, choice.tokenizer, cache), {}, {},
          choice.state};
  job.state.data_fingerprint = job.text.fingerprint();
  if (corpora.valid) {
    require_predictions(job.valid_text.emplace(TokenStream::open(*corpora.valid, choice.tokenizer, cache)));
    job.state.valid_fingerprint = job.valid_text->fingerprint();
  }
  if (checkpoint) job.state = resumed_state(*checkpoint, job.state);

  const int64_t steps = job.state.planned_steps = count_steps(settings, job.text, job.state);
  if (checkpoint && job.state.step > steps) {
    refuse_resume(*checkpoint,
                  fmt::format("it is already past the {} that are asked for", format_count(steps, "step")));
  }
  job.rates = resolve_rates(settings, steps);
  if (!settings.save_every) settings.save_minutes = settings.save_minutes.value_or(10);
  if (corpora.valid)
    settings.valid_every = settings.valid_every.value_or(std::clamp<int64_t>(ceil_div(steps, 10), 10, 1000));
  return job;
}

}  // namespace octavo
