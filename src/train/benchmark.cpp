#include "train/benchmark.h"

#include <chrono>

#include "core/error.h"
#include "core/log.h"
#include "model/arch/presets.h"
#include "model/hf/shape.h"
#include "train/defaults.h"
#include "train/evaluation/evaluate.h"

namespace octavo {
namespace {

constexpr double kLearningRate = 1e-4;
constexpr int64_t kWarmUpSteps = 2;

/// Fresh for every step: a model that has memorized its batch has small gradients, and draws less power.
std::vector<Batch> random_batches(const TrainerOptions& options, int64_t step) {
  const uint64_t key = random_bits(random_key(options.seed, RandomUse::benchmark),
                                   step * options.mesh->data.size() + options.mesh->data.rank());
  uint64_t counter = 0;
  std::vector<Batch> batches(options.accumulate);
  std::vector<int32_t> ids(options.shape.longest + 1);
  for (Batch& batch : batches) {
    for (int64_t row = 0; row < options.shape.documents; ++row) {
      for (int32_t& id : ids) id = static_cast<int32_t>(random_bits(key, counter++) % options.config.vocabulary);
      batch.add_text(ids);
    }
  }
  return batches;
}

/// Keeps the device busy as the training loop does. Returns the last step.
StepResult run_steps(Trainer& trainer, const TrainerOptions& options, int64_t first, int64_t count) {
  StepResult last;
  const auto collect = [&] {
    last = trainer.collect();
    if (last.skipped) fail("step {} was not finite, so its time would mean nothing", last.step);
  };
  for (int64_t step = first; step < first + count; ++step) {
    trainer.submit(step, kLearningRate, random_batches(options, step));
    if (trainer.in_flight() == Trainer::kStepsInFlight) collect();
  }
  while (trainer.in_flight() > 0) collect();
  return last;
}

/// A recorded step goes first, so that the device has work while the host queues the ops of the next.
std::vector<KindOfWork> profile_step(Trainer& trainer, const TrainerOptions& options, int64_t step) {
  const std::vector<Batch> batches = random_batches(options, step + 1);
  trainer.submit(step, kLearningRate, random_batches(options, step));
  trainer.replay(false);
  std::vector<KindOfWork> kinds;
  add_time_by_kind(
      trainer.backend(), [&] { trainer.submit(step + 1, kLearningRate, batches); }, kinds);
  return kinds;
}

BenchmarkResult time_steps(Backend& backend, BenchmarkSettings& settings, const ModelConfig& config) {
  const Mesh mesh = Mesh::connect(settings.step.layout.shape(), backend);
  const TrainerOptions options = settings.step.trainer_options(config, mesh);
  Trainer trainer(backend, options);
  note("Model: {}.", config.describe());
  note("Memory plan: {}.", trainer.memory().describe());
  trainer.model().randomize(backend, options.seed, settings.skews_routing);
  trainer.start(random_batches(options, 0).front(), {});

  const StepResult warm = run_steps(trainer, options, 1, kWarmUpSteps);
  const int64_t steps = mesh.all.ranks().largest(
      settings.steps.value_or(std::max<int64_t>(std::llround(settings.seconds / warm.seconds), 3)));
  settings.steps = steps;
  const auto start = std::chrono::steady_clock::now();
  const StepResult last = run_steps(trainer, options, 1 + kWarmUpSteps, steps);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  const double step_seconds = elapsed.count() / static_cast<double>(steps);
  const double rate = static_cast<double>(last.tokens) / step_seconds;
  return {.device = backend.info(),
          .parameters = trainer.model().layout().count(),
          .step_seconds = step_seconds,
          .tokens_per_second = rate,
          .flops = rate * config.training_flops(options.shape.longest, options.lora.has_value()) /
                   static_cast<double>(mesh.shape.size()),
          // What another program frees meanwhile would count in our favour.
          .peak_bytes = std::max(backend.used_memory(), trainer.memory().total()),
          .planned_bytes = trainer.memory().total(),
          .loss = last.loss,
          .profile = settings.profile ? profile_step(trainer, options, last.step + 1) : std::vector<KindOfWork>{},
          .max_expert_load = last.max_expert_load()};
}

}  // namespace

ModelConfig resolve_shape(const std::string& shape, StepSettings& step) {
  ModelConfig config = read_shape(shape);
  spare_from_fp8(step.precision, config, false);
  if (const Preset* preset = find_preset(shape)) {
    step.default_sizes(preset->rows, preset->sequence, preset->accumulate);
    config.context = std::max(config.context, step.sequence.value());
    return config;
  }
  step.default_sizes(8, config.usual_length(1024), 1);
  require_positions(config, step.sequence.value());
  return config;
}

BenchmarkResult benchmark_training(BenchmarkSettings& settings) {
  const ModelConfig config = resolve_shape(settings.shape, settings.step);
  if (settings.skews_routing && config.mixture() == nullptr)
    reject("--routing skewed needs a mixture of experts, and {} is dense; leave it out", settings.shape);
  const std::unique_ptr<Backend> backend = settings.step.open_backend();
  settings.step.resolve(backend->info());
  if (const std::string reason = settings.step.choose_optimizer(config, false); !reason.empty())
    note("Optimizer: {}, since {}.", name_of(settings.step.optimizer), reason);
  BenchmarkResult result = time_steps(*backend, settings, config);
  measure_ceilings(*backend, result.profile);  // in the memory that the trainer has given back
  return result;
}

}  // namespace octavo
