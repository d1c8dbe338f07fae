#include "octavo/train.h"

#include "api/boundary.h"
#include "core/error.h"
#include "options/train_flags.h"
#include "train/train.h"

namespace octavo::v1 {
namespace {

void give_data(octavo::Flags& flags, DataPaths& files, const Data& data) {
  flags.give(files.paths, data.paths);
  flags.give(files.source, data.source);
  flags.give(files.target, data.target);
}

void give_options(octavo::Flags& flags, TrainSettings& settings, const TrainOptions& options) {
  flags.give(settings.model, options.model);
  flags.give(settings.out, options.out);
  flags.give(settings.resume, options.resume);
  give_data(flags, settings.data.train, options.data);
  give_data(flags, settings.data.valid, options.valid);
  flags.give(settings.data.rows.from, options.from);
  flags.give(settings.data.rows.to, options.to);
  flags.give(settings.tokenizer, options.tokenizer);
  flags.give(settings.vocabulary, options.vocab);
  flags.give(settings.steps, options.steps);
  flags.give(settings.epochs, options.epochs);
  flags.give(settings.learning_rate, options.lr);
  flags.give(settings.save_every, options.save_every);
  flags.give(settings.step.batch, options.batch);
  flags.give(settings.step.sequence, options.seq);
  flags.give(settings.step.accumulate, options.accumulate);
  flags.give(settings.step.seed, options.seed);
  flags.give(settings.step.lora_rank, options.lora_rank);
  flags.give(settings.step.device, api::to_private(options.device));
  flags.give(settings.step.precision.compute, api::to_private(options.precision));
  flags.read(api::to_private(options.flags), options.config);
}

std::optional<double> loss_of(const std::optional<Evaluation>& validation) {
  return validation ? std::optional(validation->loss) : std::nullopt;
}

TrainResult run(const TrainOptions& options) {
  TrainSettings settings;
  octavo::Flags flags(train_usage());
  TrainFlags command(flags, settings);
  give_options(flags, settings, options);
  command.finish();
  if (command.dry_run()) reject("--dry-run only prints; use `octavo train` for it");

  const auto on_step = [&](const StepResult& step, int64_t steps, const std::optional<Evaluation>& validation) {
    return api::call_back(options.on_step, {.step = step.step,
                                            .steps = steps,
                                            .loss = step.loss,
                                            .lr = step.learning_rate,
                                            .grad_norm = step.grad_norm,
                                            .tokens_per_second = static_cast<double>(step.tokens) / step.seconds,
                                            .skipped = step.skipped,
                                            .valid_loss = loss_of(validation)});
  };
  const TrainSummary summary =
      octavo::train(settings, [&] { return command.run_toml(); }, {.stops_on_signals = false, .on_step = on_step});
  return {.finished = !summary.stopped,
          .model = summary.result,
          .steps = summary.state.step,
          .skipped_steps = summary.state.skipped_steps,
          .loss = summary.state.loss,
          .valid_loss = loss_of(summary.validation),
          .device = summary.device,
          .precision = api::to_public(summary.precision)};
}

}  // namespace

TrainResult train(const TrainOptions& options) {
  return api::guarded([&] { return run(options); });
}

}  // namespace octavo::v1
