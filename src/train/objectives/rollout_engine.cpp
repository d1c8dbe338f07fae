#include "train/objectives/rollout_engine.h"

namespace octavo {
namespace {

Numerics numerics_for(const Model& model) {
  Numerics numerics = model.numerics();
  numerics.weights = numerics.activations;
  return numerics;
}

}  // namespace

RolloutEngine::RolloutEngine(const TrainSettings& settings, const InitialModel& initial, const BatchShape& shape)
    : base_(initial.frozen()),
      temperature_(settings.objective.temperature),
      prompts_(settings.step.rows_per_step()),
      samples_(settings.objective.rollouts.samples),
      context_(shape.longest + 1) {}

EngineSettings RolloutEngine::settings_on(const Backend& backend, const Model& model) const {
  const int64_t own = ceil_div(prompts_, model.mesh().shape.data) * samples_;
  return {.context = context_, .sequences = std::clamp<int64_t>(own, 64, backend.info().gpu ? 2048 : 256)};
}

Memory RolloutEngine::plan(Backend& backend, const Model& model) const {
  return Engine::least_memory(backend, {&model, {}, base_, temperature_}, numerics_for(model),
                              settings_on(backend, model));
}

std::unique_ptr<Engine> RolloutEngine::open(Backend& backend, const Model& model, const Tokenizer& tokenizer) const {
  return std::make_unique<Engine>(backend, LiveModel{&model, tokenizer, base_, temperature_}, numerics_for(model),
                                  settings_on(backend, model));
}

}  // namespace octavo
