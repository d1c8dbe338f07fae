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

std::vector<std::pair<int64_t, int64_t>> Model::matrix_runs(bool of_split_experts) const {
  std::vector<std::pair<int64_t, int64_t>> runs;
  bool is_in_run = false;
  for (const Parameter& held : held_layout().all()) {
    if (!held.is_matrix() || is_in_run == (placement_.splits_experts(held) == of_split_experts)) continue;
    is_in_run = !is_in_run;
    if (is_in_run) runs.emplace_back(held.offset, 0);
    runs.back().second = (is_in_run ? weights_.matrices.cols : held.offset) - runs.back().first;
  }
  return runs;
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
               is_whole && mesh().shape.experts == 1 ? codes : CodeSource());
}

void Model::randomize(Backend& backend, uint64_t seed, bool skews_routing) const {
  Arena& scratch = memory_[Use::scratch];
  set_weights(backend, [&](const Parameter& part, const Tensor& to) {
    const Parameter& whole = layout_.at(part.name);
    const uint64_t key = random_bits(random_key(seed, RandomUse::weights), &whole - layout_.all().data());
    const Arena::Scope scope(scratch);
    const Tensor rows = part.cols == whole.cols ? to : scratch.matrix(to.dtype, part.rows, whole.cols);
    const auto fill = [&](int64_t first, int64_t count, double deviation) {
      backend.run(Fill{.out = rows.slice_rows(first, count),
                       .mean = part.initial_mean,
                       .deviation = static_cast<float>(deviation),
                       .key = key_after(key, (part.first_row + first) * whole.cols)},
                  scratch);
    };
    const float of_vector = part.loose ? part.loose->initial_deviation : 0;
    fill(0, rows.rows, part.is_matrix() ? config().initial_deviation : of_vector);
    // An expert whose logit varies more is among the best more often.
    for (int64_t row = 0; skews_routing && part.in_mixture == MixturePart::router && row < rows.rows; ++row)
      fill(row, 1, 4 * config().initial_deviation / std::sqrt(part.first_row + row + 1));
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
  for (const ZeroBuckets& buckets : zero_buckets_.all()) buckets.gather_kept_weights(context);
}

void Model::share_amaxes(const Context& context) const {
  if (scales_.size() > 0) mesh().all.run(context.scratch, {Collective::Kind::all_reduce_max, scales_.as_floats()});
}

void Model::finish_grads(const Context& context) const {
  for (const SplitBias& bias : split_biases_) bias.hand_in_grad(context);
  for (const ZeroBuckets& buckets : zero_buckets_.all()) buckets.clear_grads(context);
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
  const auto gathered = [&](const Group& ranks, const Tensor& own, int64_t rows) {
    const Tensor all = scratch.matrix(own.dtype, own.rows * ranks.size(), own.cols);
    ranks.run(scratch, {Collective::Kind::all_gather, all, own});
    return all.slice_rows(0, rows);
  };
  const Tensor held = weights_.of(held_layout().at(parameter.name));
  const bool is_sharded = placement_.is_sharded(parameter);
  if (!placement_.splits_experts(parameter)) return is_sharded ? gathered(mesh().data, held, parameter.rows) : held;
  const int64_t share = parameter.rows / mesh().shape.experts;
  return gathered(mesh().experts, is_sharded ? gathered(mesh().same_experts, held, share) : held, parameter.rows);
}

}  // namespace octavo
