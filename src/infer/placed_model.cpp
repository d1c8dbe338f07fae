#include "infer/placed_model.h"

#include "core/error.h"
#include "core/log.h"
#include "infer/adapters/adapter_weights.h"
#include "infer/calibration.h"
#include "model/hf/stored_codes.h"

namespace octavo {
namespace {

ModelOptions options_for(const ModelSource& source, const EngineShape& shape, const Mesh& mesh) {
  ModelOptions options{source.config, source.numerics,
                       std::max(shape.requests.context, calibration_length(source.config))};
  options.mesh = &mesh;
  options.adapter_slots = {shape.steps.adapter_slots, shape.requests.adapters.rank};
  if (!source.live) return options;
  if (const std::optional<LoraLayout>& lora = source.live->model->lora()) options.lora = lora->settings();
  options.temperature = source.live->temperature;
  return options;
}

}  // namespace

ModelSource::ModelSource(const ModelConfig& shape, const Numerics& asked) : config(shape), numerics(asked) {
  // One scale for a whole batch would make a request's result depend on its neighbours.
  numerics.by_rows = numerics.recipe.kind != RecipeKind::block;
}

ModelSource::ModelSource(const ModelFolder& from, const Numerics& asked, const DeviceInfo& device,
                         Mesh sequence_parallel)
    : ModelSource(from.config(), suit_to_checkpoint(asked, from.open_weights(), device)) {
  folder = from;
  mesh = std::move(sequence_parallel);
}

ModelSource::ModelSource(const LiveModel& from, const Numerics& asked, const DeviceInfo& device)
    : ModelSource(from.base ? ModelSource(*from.base, asked, device) : ModelSource(from.model->config(), asked)) {
  config = from.model->config();
  live = from;
}

std::optional<Tokenizer> ModelSource::tokenizer() const {
  if (live) return live->tokenizer;
  return folder && folder->has_tokenizer() ? std::optional(folder->tokenizer()) : std::nullopt;
}

ModelConfig ModelSource::cached_config() const {
  ModelConfig own = config;
  const Placement placement(config, mesh.shape, true);
  for (LayerSpec& layer : own.layers) {
    if (const DeltaNetSpec* delta_net = layer.delta_net()) {
      layer.mixer = DeltaNetSpec{delta_net->shape.share(mesh.shape.tensor)};
    } else {
      layer.attention().heads = placement.own_heads(layer.attention().heads);
    }
  }
  return own;
}

PlacedModel::PlacedModel(Backend& backend, const ModelSource& source, const EngineShape& shape, Memory& memory)
    : backend_(backend),
      mesh_(source.mesh),
      cached_(source.cached_config()),
      model_(options_for(source, shape, mesh_), memory),
      cache_(memory[Use::cache], cached_, shape.cache, shape.requests),
      suppressed_(shape.suppressed),
      placed_suppressed_(memory[Use::activations].vector(DType::i32, std::ssize(suppressed_)).as<int32_t>()),
      runner_(backend, model_, cache_, shape.steps, memory[Use::activations], placed_suppressed_, shape.kept_layers) {}

PlacedModel::~PlacedModel() {
  try {
    while (runner_.under_way() > 0) runner_.collect();  // it still writes to host memory
  } catch (const Error& error) {
    warn("{}", error.what());
  }
}

void PlacedModel::plan(const ModelSource& source) const {
  if (source.live) copy_weights(*source.live->model);
  model_.plan(backend_);
  runner_.plan();
  calibrate_cache({});
}

void PlacedModel::load(const ModelSource& source) const {
  model_.start(backend_);
  if (!suppressed_.empty()) backend_.upload<int32_t>(suppressed_, placed_suppressed_);
  if (source.folder) {
    source.folder->load_weights(backend_, model_);
  } else if (!source.live) {
    model_.randomize(backend_, 0);
  }
  refresh(source);
}

void PlacedModel::load_adapter(const AdapterWeights& weights) const {
  write_adapter(model_.context(backend_, Scaling::frozen), model_, weights);
}

void PlacedModel::copy_weights(const Model& trained) const {
  const Context context = model_.context(backend_, Scaling::frozen);
  const auto copy = [&](const Parameter& parameter, const Tensor& to) {
    const Arena::Scope scope(context.scratch);
    context.run(Cast{trained.whole_weight(context.scratch, parameter), {.plain = to}});
  };
  if (!model_.lora()) return model_.set_weights(backend_, copy);
  for (const Parameter& adapter : model_.trained_layout().all()) copy(adapter, model_.weights().of(adapter));
}

void PlacedModel::refresh(const ModelSource& source) const {
  if (source.live) copy_weights(*source.live->model);
  model_.cast_weights(model_.context(backend_, Scaling::current));
  if (is_fp8(cache_.frames.dtype)) calibrate_cache(calibration_tokens(source.tokenizer(), model_.config()));
}

/// The unquantized cache and its runner are needed only here, and so lie in scratch space.
void PlacedModel::calibrate_cache(std::span<const int32_t> tokens) const {
  if (!is_fp8(cache_.frames.dtype)) return;
  Arena& scratch = model_.context(backend_, Scaling::frozen).scratch;
  const Arena::Scope scope(scratch);
  const int64_t length = calibration_length(model_.config());
  const int64_t pages = pages_for(length);
  const KvCache exact(scratch, cached_, model_.numerics().activations, {.cache_pages = pages, .state_slots = 1});
  Runner reader(backend_, model_, exact, {length, 1, pages}, scratch);
  scratch.dry() ? reader.plan() : calibrate(backend_, cached_, tokens, reader, exact, cache_);
}

}  // namespace octavo
