#include "model/model.h"

#include "core/random.h"
#include "model/rotary.h"
#include "ops/transfer.h"

namespace octavo {

Context Model::context(Backend& backend, Scaling scaling) const {
  return {backend, memory_[Use::scratch], numerics().activations, scaling,
          static_cast<int32_t>(numerics().recipe.margin)};
}

Context Model::step_context(Backend& backend) const {
  return context(backend, uses(RecipeKind::delayed) ? Scaling::record : Scaling::guarded);
}

Context Model::validation_context(Backend& backend) const {
  return context(backend, uses(RecipeKind::delayed) ? Scaling::frozen : Scaling::current);
}

void Model::plan(Backend& backend) const {
  set_weights(backend, [](const Parameter& /*parameter*/, const Tensor& /*to*/) {});
  cast_weights(context(backend, Scaling::current));
}

void Model::start(Backend& backend) const {
  if (rotary_table_) write_floats(backend, rotary_table(config(), options_.positions), rotary_table_);
  scales_.restore(backend, {});
}

void Model::set_weights(Backend& backend, const ParameterSource& source, const CodeSource& codes) const {
  if (frozen_) return frozen_->set(context(backend, Scaling::current), source, codes);
  for (const Parameter& parameter : layout_.all()) source(parameter, weights_.of(parameter));
}

void Model::randomize(Backend& backend, uint64_t seed) const {
  uint64_t index = 0;
  set_weights(backend, [&](const Parameter& parameter, const Tensor& to) {
    const bool matrix = parameter.kind == Parameter::Kind::matrix;
    backend.run(Fill{.out = to,
                     .mean = parameter.kind == Parameter::Kind::gain ? 1.0F : 0.0F,
                     .deviation = matrix ? static_cast<float>(config().initial_deviation) : 0.0F,
                     .key = random_bits(random_key(seed, RandomUse::weights), index++)},
                memory_[Use::scratch]);
  });
}

void Model::start_adapters(Backend& backend, uint64_t seed) const {
  if (!lora_) return;
  for (const Fill& fill : lora_->first_values(weights_, seed)) backend.run(fill, memory_[Use::scratch]);
}

void Model::cast_weights(const Context& context) const {
  for (const auto& [stored, cast] : casts_) cast.run(context, stored);
}

}  // namespace octavo
