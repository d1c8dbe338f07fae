#include "infer/engine.h"

#include "core/error.h"
#include "core/log.h"
#include "infer/calibration.h"
#include "infer/engine_shape.h"
#include "infer/scheduler.h"
#include "model/stored_codes.h"

namespace octavo {
namespace {

/// One scale for a whole batch would make a request's result depend on its neighbours.
Numerics with_scales_by_token(Numerics numerics) {
  numerics.by_rows = numerics.recipe.kind != RecipeKind::block;
  return numerics;
}

/// All that lies in the device's memory.
struct Placed {
  Placed(Backend& backend, const ModelConfig& config, const Numerics& numerics, const EngineShape& shape,
         Memory& memory)
      : model({config, numerics, std::max(shape.requests.context, calibration_length(config))}, memory),
        cache(memory[Use::cache], config, shape.cache, shape.requests.cache_pages),
        runner(backend, model, cache, shape.steps, memory[Use::activations]) {}

  /// The unquantized cache and its runner are needed only here, and so lie in scratch space.
  void calibrate_cache(Backend& backend, std::span<const int32_t> tokens) const {
    if (!is_fp8(cache.pages.dtype)) return;
    Arena& scratch = model.context(backend, Scaling::frozen).scratch;
    const Arena::Scope scope(scratch);
    const int64_t length = calibration_length(model.config());
    const int64_t pages = pages_for(length);
    const Cache exact(scratch, model.config(), model.numerics().activations, pages);
    Runner reader(backend, model, exact, {length, 1, pages}, scratch);
    scratch.dry() ? reader.plan() : calibrate(backend, model.config(), tokens, reader, exact, cache);
  }

  Model model;
  Cache cache;
  Runner runner;
};

Memory plan_memory(Backend& backend, const ModelConfig& config, const Numerics& numerics, const EngineShape& shape) {
  Memory memory;
  const Placed dry(backend, config, numerics, shape, memory);
  dry.model.plan(backend);
  dry.runner.plan();
  dry.calibrate_cache(backend, {});
  return memory;
}

EngineShape fitted_shape(Backend& backend, const ModelConfig& config, const Numerics& numerics,
                         const EngineSettings& settings) {
  EngineShape shape = EngineShape::choose(config, numerics, settings, backend.info());
  EngineShape cacheless = shape;
  cacheless.requests.cache_pages = 1;
  shape.fit_cache(config, settings, backend.info(),
                  plan_memory(backend, config, numerics, cacheless).room_left(backend));
  return shape;
}

Memory committed_memory(Backend& backend, const ModelConfig& config, const Numerics& numerics,
                        const EngineShape& shape) {
  Memory memory = plan_memory(backend, config, numerics, shape);
  memory.require_room(backend, "Ask for fewer tokens, or lower --context, --cache-tokens or --step-tokens");
  memory.commit(backend);
  return memory;
}

}  // namespace

struct Engine::State {
  State(Backend& device, const ModelConfig& config, const Numerics& numerics, const EngineSettings& settings)
      : backend(device),
        shape(fitted_shape(backend, config, numerics, settings)),
        memory(committed_memory(backend, config, numerics, shape)),
        placed(backend, config, numerics, shape, memory),
        scheduler(shape.requests, shape.steps, settings.share_prefixes) {
    placed.model.start(backend);
  }

  /// Once the weights are set.
  void finish_start(const std::optional<Tokenizer>& tokenizer) const {
    const Model& model = placed.model;
    model.cast_weights(model.context(backend, Scaling::current));
    placed.calibrate_cache(backend, calibration_tokens(tokenizer, model.config()));
  }

  Backend& backend;
  EngineShape shape;
  Memory memory;
  Placed placed;
  Scheduler scheduler;
};

Engine::Engine(Backend& backend, const ModelFolder& folder, const Numerics& numerics, const EngineSettings& settings)
    : state_(std::make_unique<State>(
          backend, folder.config(),
          with_scales_by_token(suit_to_checkpoint(numerics, folder.open_weights(), backend.info())), settings)) {
  folder.load_weights(backend, state_->placed.model);
  state_->finish_start(folder.has_tokenizer() ? std::optional(folder.tokenizer()) : std::nullopt);
}

Engine::Engine(Backend& backend, const ModelConfig& config, const Numerics& numerics, const EngineSettings& settings)
    : state_(std::make_unique<State>(backend, config, with_scales_by_token(numerics), settings)) {
  state_->placed.model.randomize(backend, 0);
  state_->finish_start(std::nullopt);
}

Engine::~Engine() {
  try {
    while (state_->placed.runner.under_way() > 0) state_->placed.runner.collect();  // it still writes to host memory
  } catch (const Error& error) {
    warn("{}", error.what());
  }
}

const RequestLimits& Engine::limits() const { return state_->shape.requests; }
std::string Engine::describe() const { return state_->shape.describe(); }
RequestId Engine::add(Request request) { return state_->scheduler.add(std::move(request)); }
void Engine::cancel(RequestId id) { state_->scheduler.cancel(id); }
bool Engine::idle() const { return !state_->scheduler.has_jobs() && state_->placed.runner.under_way() == 0; }
EngineLoad Engine::load() const { return state_->scheduler.load(); }

std::vector<Update> Engine::step() {
  Runner& runner = state_->placed.runner;
  const bool has_earlier = runner.under_way() > 0;
  if (const StepPlan plan = state_->scheduler.plan(); !plan.empty()) runner.launch(plan);
  // A CPU has finished by now, and would gain nothing from a step that may prove needless.
  const bool collects = has_earlier || (!state_->backend.info().gpu && runner.under_way() > 0);
  return collects ? state_->scheduler.absorb(runner.collect()) : std::vector<Update>{};
}

std::vector<Update> Engine::run(std::vector<Request> requests) {
  for (const Request& request : requests) limits().check(request);
  std::vector<Update> outputs(requests.size());
  RequestId last = 0;
  for (Request& request : requests) last = add(std::move(request));
  while (!idle()) {
    for (Update& update : step()) outputs.at(outputs.size() - 1 - (last - update.id)).append(std::move(update));
  }
  return outputs;
}

}  // namespace octavo
