#include "model/model.h"

#include "core/error.h"
#include "model/rotary.h"
#include "ops/transfer.h"

namespace octavo {
namespace {

constexpr int64_t kLinearsInLayer = 4;
constexpr int64_t kScalesInLinear = 3;

/// A flat buffer as a matrix, which is the shape that kernels are quick on.
Tensor folded(const Tensor& flat) {
  constexpr int64_t kCols = Arena::kAlignment / size_of(DType::bf16);
  return Tensor::dense(flat.data, flat.dtype, flat.cols / kCols, kCols);
}

}  // namespace

Model::Model(const ModelOptions& options, Memory& memory)
    : options_(options),
      memory_(memory),
      layout_(options.config),
      weights_(layout_.allocate(memory[Use::weights], options.numerics.weights)),
      cast_vectors_{.vectors = weights_.vectors},
      scales_(memory[Use::cast_weights], options.numerics.recipe,
              (options.config.layers * kLinearsInLayer + 1) * kScalesInLinear) {
  if (options.training) grads_ = layout_.allocate(memory[Use::gradients], numerics().weights);
  if (numerics().activations != DType::f32) {
    cast_vectors_.vectors = memory[Use::cast_weights].vector(numerics().activations, weights_.vectors.cols);
    casts_.push_back({folded(weights_.vectors), {.plain = folded(cast_vectors_.vectors)}});
  }
  if (!config().learned_positions) {
    rotary_table_ = memory[Use::weights].matrix(DType::f32, options.positions, config().heads.size);
  }

  decoder_.tokens = {find(weights_, "embedding"), find(grads_, "embedding")};
  decoder_.positions = {find(weights_, "positions"), find(grads_, "positions")};
  for (int64_t index = 0; index < config().layers; ++index) decoder_.layers.push_back(wire_layer(index));
  decoder_.final_norm = wire_norm("final_norm");
  decoder_.head = {wire_linear("head", config().tied_embeddings ? "embedding" : "head.weight", numerics().fp8_head)};
}

Tensor Model::find(const FlatParameters& values, const std::string& name) const {
  const Parameter* parameter = layout_.find(name);
  return parameter != nullptr ? values.of(*parameter) : Tensor{};
}

Linear Model::wire_linear(const std::string& name, const std::string& weight, bool fp8) {
  const Tensor stored = find(weights_, weight);
  Linear linear{.inputs = stored.cols,
                .outputs = stored.rows,
                .weight = {.plain = stored},
                .bias = find(cast_vectors_, name + ".bias"),
                .weight_grad = find(grads_, weight),
                .bias_grad = find(grads_, name + ".bias")};
  Arena& arena = memory_[Use::cast_weights];
  if (fp8) {
    const Recipe& recipe = numerics().recipe;
    linear.weight = {
        .fp8 = arena.matrix(DType::e4m3, stored.rows, stored.cols),
        .fp8_transposed = options_.training ? arena.matrix(DType::e4m3, stored.cols, stored.rows) : Tensor{},
        .scale = scales_.add(name + ".weight", DType::e4m3).scale};
    linear.input_quantizer = scales_.add(name + ".input", DType::e4m3);
    // The format is in the name, because a scale fits only the format that it was made for.
    linear.grad_quantizer =
        scales_.add(fmt::format("{}.grad.{}", name, name_of(recipe.backward_format())), recipe.backward_format());
    linear.fast_accumulation = recipe.fast_accumulation;
  } else if (stored.dtype != numerics().activations) {
    linear.weight.plain = arena.matrix(numerics().activations, stored.rows, stored.cols);
  }
  if (linear.weight.plain.data != stored.data) casts_.push_back({stored, linear.weight});
  return linear;
}

LayerNorm Model::wire_norm(const std::string& name) const {
  return {{config().norm, static_cast<float>(config().norm_epsilon), find(cast_vectors_, name + ".gain"),
           find(cast_vectors_, name + ".bias")},
          find(grads_, name + ".gain"),
          find(grads_, name + ".bias")};
}

TransformerLayer Model::wire_layer(int64_t index) {
  const std::string prefix = fmt::format("layers.{}.", index);
  const auto linear = [&](const std::string& name) {
    return wire_linear(prefix + name, prefix + name + ".weight", numerics().fp8_blocks);
  };
  return {{{wire_norm(prefix + "attention_norm"), linear("qkv")},
           config().heads,
           rotary_table_,
           linear("out"),
           config().window,
           wire_norm(prefix + "query_norm"),
           wire_norm(prefix + "key_norm")},
          {{wire_norm(prefix + "mlp_norm"), linear("up")}, config().activation, linear("down")}};
}

Context Model::context(Backend& backend, Scaling scaling) const {
  return {backend, memory_[Use::scratch], numerics().activations, scaling,
          static_cast<int32_t>(numerics().recipe.margin)};
}

Context Model::step_context(Backend& backend) const {
  return context(backend, has_delayed_scales() ? Scaling::record : Scaling::guarded);
}

Context Model::validation_context(Backend& backend) const {
  return context(backend, has_delayed_scales() ? Scaling::frozen : Scaling::current);
}

void Model::start(Backend& backend) const {
  if (rotary_table_) write_floats(backend, rotary_table(config(), options_.positions), rotary_table_);
  scales_.restore(backend, {});
}

void Model::randomize(Backend& backend, uint64_t seed) const {
  uint64_t index = 0;
  for (const Parameter& parameter : layout_.all()) {
    const bool matrix = parameter.kind == Parameter::Kind::matrix;
    backend.run(Fill{.out = weights_.of(parameter),
                     .mean = parameter.kind == Parameter::Kind::gain ? 1.0F : 0.0F,
                     .deviation = matrix ? static_cast<float>(config().initial_deviation) : 0.0F,
                     .key = random_bits(random_key(seed, RandomUse::weights), index++)},
                memory_[Use::scratch]);
  }
}

void Model::cast_weights(const Context& context) const {
  for (const Cast& cast : casts_) context.produce(cast);
}

}  // namespace octavo
