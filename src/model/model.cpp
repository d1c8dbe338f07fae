#include "model/model.h"

#include "core/random.h"

namespace octavo {

Context Model::context(Backend& backend, Scaling scaling) const {
  return {.backend = backend,
          .scratch = memory_[Use::scratch],
          .dtype = numerics().activations,
          .scaling = scaling,
          .margin = static_cast<int32_t>(numerics().recipe.margin),
          .sequence_parallel = mesh().shape.tensor > 1 ? &mesh().tensor : nullptr};
}

const Group& Model::holders() const {
  if (lora_) return Mesh::alone().all;
  return mesh().shape.shards(Zero::optimizer) ? mesh().all : mesh().tensor;
}

Tensor Model::score_peaks(size_t layer) const {
  if (config().layers.at(layer).delta_net() != nullptr) return {};
  const AttentionSpec& spec = config().layers.at(layer).attention();
  if (spec.qk_norm != QkNorm::none || spec.cap > 0) return {};
  return score_peaks_.slice_rows(static_cast<int64_t>(layer), 1).slice_cols(0, spec.heads.queries);
}

Context Model::step_context(Backend& backend) const {
  return context(backend, uses(RecipeKind::delayed) ? Scaling::record : Scaling::guarded);
}

Context Model::validation_context(Backend& backend) const {
  return context(backend, uses(RecipeKind::delayed) ? Scaling::frozen : Scaling::current);
}

void Model::plan(Backend& backend) const {
  randomize(backend, 0);
  cast_weights(context(backend, Scaling::current));
}

void Model::start(Backend& backend) const {
  for (const auto& [rotary, tables] : rotary_tables_) rotary.upload(backend, tables);
  scales_.restore(backend, {});
}

void Model::set_weights(Backend& backend, const ParameterSource& source, const CodeSource& codes) const {
  const auto by_windows = [&](const Parameter& held, const Tensor& to) {
    if (placement_.is_sharded(held)) backend.run(Fill{to}, memory_[Use::scratch]);
    for (const Window& window : placement_.windows(layout_.at(held.name), mesh().seat()))
      source(window.part, window.in_held(to));
  };
  if (!frozen_) {
    for (const Parameter& held : held_.all()) by_windows(held, weights_.of(held));
    return;
  }
  const bool is_whole = mesh().shape.tensor == 1 && !mesh().shape.shards(Zero::weights);
  frozen_->set(context(backend, Scaling::current).sharing_scales(is_whole ? nullptr : &mesh().all), by_windows,
               is_whole ? codes : CodeSource());
}

void Model::randomize(Backend& backend, uint64_t seed) const {
  Arena& scratch = memory_[Use::scratch];
  set_weights(backend, [&](const Parameter& part, const Tensor& to) {
    const Parameter& whole = layout_.at(part.name);
    const uint64_t key = random_bits(random_key(seed, RandomUse::weights), &whole - layout_.all().data());
    const Arena::Scope scope(scratch);
    const Tensor rows = part.cols == whole.cols ? to : scratch.matrix(to.dtype, part.rows, whole.cols);
    const float of_vector = part.loose ? part.loose->initial_deviation : 0;
    backend.run(Fill{.out = rows,
                     .mean = part.initial_mean,
                     .deviation = part.is_matrix() ? static_cast<float>(config().initial_deviation) : of_vector,
                     .key = key_after(key, part.first_row * whole.cols)},
                scratch);
    if (rows.data != to.data) backend.run(Cast{rows.slice_cols(part.first_col, part.cols), {to}}, scratch);
  });
}

void Model::start_adapters(Backend& backend, uint64_t seed) const {
  if (!lora_) return;
  for (const Fill& fill : lora_->first_values(weights_, seed)) backend.run(fill, memory_[Use::scratch]);
}

void Model::cast_weights(const Context& context) const {
  const Context of_shards = context.sharing_scales(mesh().shape.shards(Zero::optimizer) ? &mesh().data : nullptr);
  for (const auto& [from, cast] : casts_) cast.run(of_shards, from);
  for (const Lora& adapter : adapters_) adapter.join(context);
  for (const SplitBias& bias : split_biases_) bias.refresh(context);
  zero_buckets_.gather_kept_weights(context);
}

void Model::share_amaxes(const Context& context) const {
  if (scales_.size() > 0) mesh().all.run(context.scratch, {Collective::Kind::all_reduce_max, scales_.as_floats()});
}

void Model::finish_grads(const Context& context) const {
  for (const SplitBias& bias : split_biases_) bias.hand_in_grad(context);
  zero_buckets_.clear_grads(context);
  mesh().all.run(context.scratch, {Collective::Kind::all_reduce, lora_ ? grads_.matrices : grads_.vectors});
}

void Model::clear_grads(const Context& context) const {
  finish_grads(context);
  context.run(Fill{grads_.matrices});
  if (grads_.vectors) context.run(Fill{grads_.vectors});
  if (score_peaks_) context.run(Fill{score_peaks_});
  if (expert_loads_) context.run(Fill{expert_loads_});
}

Tensor Model::whole_weight(Arena& scratch, const Parameter& parameter) const {
  const Tensor held = weights_.of(held_layout().at(parameter.name));
  if (!placement_.is_sharded(parameter)) return held;
  const Tensor whole = scratch.matrix(held.dtype, held.rows * mesh().shape.data, held.cols);
  mesh().data.run(scratch, {Collective::Kind::all_gather, whole, held});
  return whole.slice_rows(0, parameter.rows);
}

}  // namespace octavo
