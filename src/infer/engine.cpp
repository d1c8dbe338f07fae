#include "infer/engine.h"

#include "core/error.h"
#include "infer/draft/draft.h"
#include "infer/mask_makers.h"
#include "infer/placed_model.h"
#include "infer/schedule/scheduler.h"
#include "model/arch/draft_head.h"
#include "parallel/watchdog.h"
#include "text/grammar/grammar.h"

namespace octavo {
namespace {

using Clock = std::chrono::steady_clock;

std::optional<ModelSource> open_draft(const ModelSource& model, Numerics numerics, const EngineSettings& settings,
                                      const DeviceInfo& device, const Ranks& all) {
  refuse_draft_head(model.config, "the model");
  if (settings.draft.empty()) return {};
  if (settings.draft_tokens < 1 || settings.draft_tokens > kMostDraftTokens) {
    reject("a draft proposes from 1 to {} tokens at once, not {}", kMostDraftTokens, settings.draft_tokens);
  }
  if (settings.drafts_ngrams()) return {};
  numerics.in_bf16 = {};
  ModelSource draft(all.made_by_leader_first([&] { return ModelFolder(settings.draft); }), numerics, device,
                    model.mesh);
  const std::optional<Tokenizer> own = model.tokenizer();
  const std::optional<Tokenizer> drafts = draft.tokenizer();
  if (const std::optional<int32_t> id = own && drafts ? own->first_difference(*drafts) : std::nullopt) {
    reject("the draft model has another tokenizer than the model: they differ at id {}; choose another --draft", *id);
  }
  if (settings.context.value_or(model.config.context) - 1 > draft.config.most_positions()) {
    reject("the draft model has learned only {} positions; lower --context", draft.config.context);
  }
  if (draft.config.is_draft_head()) check_draft_head(draft.config, model.config);
  return draft;
}

std::shared_ptr<const GrammarCompiler> grammar_compiler(const ModelSource& model, const EngineSettings& settings) {
  const auto load = [model, given = settings.tokenizer] {
    const std::optional<Tokenizer> tokenizer = given ? given : model.tokenizer();
    if (!tokenizer) reject("a format needs a tokenizer, and the model has none");
    return *tokenizer;
  };
  return std::make_shared<GrammarCompiler>(load, model.config.vocabulary);
}

/// What an engine runs.
struct Sources {
  ModelSource model;
  std::optional<ModelSource> draft;

  int64_t slot_bytes() const {
    return KvCache::slot_bytes(model.cached_config()) + (draft ? KvCache::slot_bytes(draft->cached_config()) : 0);
  }

  EngineShape first_shape(const EngineSettings& settings, const DeviceInfo& device) const {
    EngineShape shape = EngineShape::choose(model.config, model.numerics, settings, device);
    if (draft) shape.kept_layers = draft->config.read_layers;
    if (slot_bytes() > 0) shape.requests.state_slots = 1;
    return shape;
  }

  EngineShape shape_of_draft(const EngineShape& shape) const {
    return shape.of_draft(draft.value().config, draft->numerics.activations);
  }

  Memory plan_memory(Backend& backend, const EngineShape& shape) const {
    Memory memory;
    PlacedModel dry(backend, model, shape, memory);
    if (draft) {
      PlacedModel dry_draft(backend, *draft, shape_of_draft(shape), memory);
      dry_draft.plan(*draft);
      if (draft->config.is_draft_head()) dry_draft.runner().read_states(dry.runner(), Runner::States::even_step);
    }
    dry.plan(model);
    return memory;
  }

  /// `room` is what the cache may take. With none, it is the smallest that works.
  EngineShape shape_within(int64_t room, const EngineSettings& settings, const DeviceInfo& device) const {
    EngineShape shape = first_shape(settings, device);
    const int64_t page_bytes =
        KvCache::page_bytes(model.cached_config(), shape.cache, shape.requests) +
        (draft ? KvCache::page_bytes(draft->cached_config(), shape_of_draft(shape).cache, shape.requests) : 0);
    if (slot_bytes() > 0) room -= shape.fit_states(slot_bytes(), page_bytes, settings, device, room);
    shape.fit_cache(page_bytes, settings, device, room);
    shape.requests.grammars = grammar_compiler(model, settings);
    return shape;
  }

  EngineShape fitted_shape(Backend& backend, const EngineSettings& settings, const Ranks& all) const {
    EngineShape cacheless = first_shape(settings, backend.info());
    cacheless.requests.cache_pages = 1;
    return shape_within(-all.largest(-plan_memory(backend, cacheless).room_left(backend)), settings, backend.info());
  }

  Memory committed_memory(Backend& backend, const EngineShape& shape) const {
    Memory memory = plan_memory(backend, shape);
    memory.require_room(backend, "Ask for fewer tokens, or lower --context, --cache-tokens or --step-tokens");
    memory.commit(backend);
    return memory;
  }
};

}  // namespace

struct Engine::State {
  State(Backend& backend, const ModelSource& main, const Numerics& numerics, const EngineSettings& settings,
        const Ranks& all = {})
      : State(backend, {main, open_draft(main, numerics, settings, backend.info(), all)}, settings, all) {}

  State(Backend& backend, const Sources& sources, const EngineSettings& settings, const Ranks& all)
      : overlaps_steps(settings.overlaps_steps.value_or(backend.info().gpu)),
        shape(sources.fitted_shape(backend, settings, all)),
        memory(sources.committed_memory(backend, shape)),
        model(backend, sources.model, shape, memory),
        source(sources.model),
        share_prefixes(settings.share_prefixes),
        // The ranks that split a model must decide alike, and a recurrent state cannot take back a step.
        skips_late_masks(settings.skips_late_masks && sources.model.mesh.shape.tensor == 1 &&
                         sources.slot_bytes() == 0) {
    if (sources.draft) {
      draft_model.emplace(backend, *sources.draft, sources.shape_of_draft(shape), memory).load(*sources.draft);
      draft.emplace(draft_model->runner(), model.runner());
    }
    model.load(sources.model);
  }

  bool overlaps_steps;
  EngineShape shape;
  Memory memory;
  PlacedModel model;
  std::optional<PlacedModel> draft_model;
  std::optional<Draft> draft;
  ModelSource source;
  bool share_prefixes;
  bool skips_late_masks;
  std::unique_ptr<Scheduler> scheduler = new_scheduler();
  MaskMakers masks;
  std::optional<StepPlan> awaiting_masks;  ///< launched, up to its samples
  Clock::time_point masks_started;
  Clock::time_point last_result;
  Clock::duration last_step{};

  void start_masks(const StepPlan& plan) {
    masks_started = Clock::now();
    masks.start(plan);
  }

  /// Masks are late when the layers of their step would be about to finish.
  void finish_steered() {
    if (!awaiting_masks) return;
    using namespace std::chrono_literals;
    const auto deadline = masks_started + std::clamp<Clock::duration>(last_step * 3 / 4, 1ms, 50ms);
    StepPlan plan = *std::exchange(awaiting_masks, {});
    for (const int32_t late : masks.finish(plan.steered, skips_late_masks ? std::optional(deadline) : std::nullopt))
      scheduler->postpone(late);
    model.runner().finish_steered(plan.steered);
  }

  std::unique_ptr<Scheduler> new_scheduler() const {
    return std::make_unique<Scheduler>(shape.requests, shape.steps, share_prefixes);
  }
};

Engine::Engine(Backend& backend, const ModelFolder& folder, const Numerics& numerics, const EngineSettings& settings,
               const Mesh& mesh)
    : state_(std::make_unique<State>(backend, ModelSource(folder, numerics, backend.info(), mesh.replica()), numerics,
                                     settings, mesh.all.ranks())) {}

Engine::Engine(Backend& backend, const ModelConfig& config, const Numerics& numerics, const EngineSettings& settings)
    : state_(std::make_unique<State>(backend, ModelSource(config, numerics), numerics, settings)) {}

Engine::Engine(Backend& backend, const LiveModel& live, const Numerics& numerics, const EngineSettings& settings)
    : state_(std::make_unique<State>(backend, ModelSource(live, numerics, backend.info()), numerics, settings)) {}

Engine::~Engine() = default;

Memory Engine::least_memory(Backend& backend, const LiveModel& live, const Numerics& numerics,
                            const EngineSettings& settings) {
  const Sources sources{ModelSource(live, numerics, backend.info())};
  return sources.plan_memory(backend, sources.shape_within(0, settings, backend.info()));
}

void Engine::refresh() {
  state_->scheduler = state_->new_scheduler();
  state_->model.refresh(state_->source);
}

const RequestLimits& Engine::limits() const { return state_->shape.requests; }
std::string Engine::describe() const { return state_->shape.describe(); }
void Engine::load_adapter(std::shared_ptr<const AdapterWeights> weights) { state_->model.load_adapter(*weights); }
void Engine::add_as(RequestId id, Request request) { state_->scheduler->add(id, std::move(request)); }
void Engine::cancel(RequestId id) { state_->scheduler->cancel(id); }
bool Engine::idle() const { return !state_->scheduler->has_jobs() && state_->model.runner().under_way() == 0; }
EngineLoad Engine::load() const { return state_->scheduler->load(); }

std::vector<Update> Engine::step() {
  Watchdog::note_progress();
  State& state = *state_;
  Runner& runner = state.model.runner();
  state.finish_steered();
  const bool has_earlier = runner.under_way() > 0;
  // What follows draft tokens depends on their fate, so such a step has no other under way beside it.
  const bool drafts = state.scheduler->drafts_would_pay();
  StepPlan plan = drafts && has_earlier ? StepPlan() : state.scheduler->plan(drafts);
  if (plan.empty() && !has_earlier) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));  // every job waits for its mask
    return {};
  }
  const bool is_steered = !plan.steered.empty();
  if (!plan.empty()) {
    if (drafts && state.draft) state.scheduler->cut_drafts(plan, state.draft->propose(plan));
    if (is_steered && !has_earlier) state.start_masks(plan);
    runner.launch(plan);
    if (is_steered) state.awaiting_masks = plan;
  }
  if (!has_earlier) {
    if (state.overlaps_steps && !drafts) return {};
    state.finish_steered();
    if (drafts && state.draft) state.draft->follow(plan);
  }
  StepChoices result = runner.collect();
  const Clock::time_point now = Clock::now();
  state.last_step = now - std::exchange(state.last_result, now);
  if (drafts) result.tokens = plan.tokens;
  std::vector<Update> updates = state.scheduler->absorb(result);
  if (is_steered && has_earlier) state.start_masks(plan);
  return updates;
}

std::vector<Update> Engine::run(std::vector<Request> requests) {
  for (const Request& request : requests) {
    limits().check(request);
    limits().compile_grammar(request);
  }
  std::vector<Update> outputs(requests.size());
  std::unordered_map<RequestId, size_t> places;
  for (size_t place = 0; place < requests.size(); ++place) places.emplace(add(std::move(requests[place])), place);
  while (!idle()) {
    for (Update& update : step()) outputs[places.at(update.id)].append(std::move(update));
  }
  return outputs;
}

}  // namespace octavo
