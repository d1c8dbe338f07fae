#include "octavo/train.h"

#include "api/boundary.h"
#include "cli/train_flags.h"
#include "core/error.h"
#include "train/train.h"

namespace octavo::v1 {
namespace {

void add_data(api::GivenFlags& given, const std::string& name, const std::string& prefix, const Data& data) {
  given.add(name, std::vector<std::string>(data.paths.begin(), data.paths.end()));
  given.add_text(prefix + "source", data.source);
  given.add_text(prefix + "target", data.target);
}

api::GivenFlags flags_of(const TrainOptions& options) {
  api::GivenFlags given(options.flags);
  given.add_text("model", options.model);
  given.add_text("out", options.out);
  given.add_text("config", options.config);
  if (options.resume) given.add_text("resume", "true");
  add_data(given, "data", "", options.data);
  add_data(given, "valid", "valid-", options.valid);
  given.add_text("from", options.from);
  given.add_text("to", options.to);
  given.add_text("tokenizer", options.tokenizer);
  given.add("vocab", options.vocab);
  given.add("steps", options.steps);
  given.add("epochs", options.epochs);
  given.add("batch", options.batch);
  given.add("seq", options.seq);
  given.add("accumulate", options.accumulate);
  given.add("lr", options.lr);
  given.add("seed", options.seed);
  given.add("lora-rank", options.lora_rank);
  given.add("save-every", options.save_every);
  given.add("device", options.device);
  given.add("precision", options.precision);
  return given;
}

std::optional<double> loss_of(const std::optional<Evaluation>& validation) {
  return validation ? std::optional(validation->loss) : std::nullopt;
}

TrainResult run(const TrainOptions& options) {
  TrainSettings settings;
  cli::TrainFlags command(settings);
  command.flags().read(flags_of(options).values());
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
