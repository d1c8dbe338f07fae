// How a Model is built: where each tensor lies, and which layer reads it.

#include <algorithm>

#include "core/error.h"
#include "model/model.h"

namespace octavo {
namespace {

constexpr int64_t kScalesInLinear = 3;
constexpr int64_t kScalesInLayer = 4 * kScalesInLinear + 1;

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
      names_(options.config),
      scales_(memory[Use::cast_weights], options.numerics.recipe,
              options.config.layers * kScalesInLayer + kScalesInLinear) {
  names_.check(numerics().in_bf16.names, "--bf16-layers");
  if (options.lora) lora_.emplace(layout_, names_, *options.lora);
  if (lora_ || !options.training) frozen_.emplace(layout_, numerics().activations, memory[Use::weights]);
  if (options.training || lora_) weights_ = trained_layout().allocate(memory[Use::weights], numerics().weights);
  if (options.training) grads_ = trained_layout().allocate(memory[Use::gradients], numerics().weights);
  cast_vectors_.vectors = wire_flat(frozen_ ? frozen_->vectors() : weights_.vectors);
  if (lora_) cast_adapters_.matrices = wire_flat(weights_.matrices);
  if (config().learned_positions) {
    decoder_.positions = wire_embedding("positions");
  } else {
    rotary_table_ = memory[Use::weights].matrix(DType::f32, options.positions, config().heads.size);
  }

  decoder_.tokens = wire_embedding("embedding");
  for (int64_t index = 0; index < config().layers; ++index) decoder_.layers.push_back(wire_layer(index));
  decoder_.final_norm = wire_norm("final_norm");
  decoder_.head = {wire_linear("head", config().tied_embeddings ? "embedding" : "head.weight", numerics().fp8_head)};
  decoder_.head.linear.fast_backward = false;
  decoder_.head.linear.factor = static_cast<float>(1 / options.temperature);
}

Tensor Model::find(const FlatParameters& values, const std::string& name) const {
  const Parameter* parameter = layout_.find(name);
  return parameter != nullptr ? values.of(*parameter) : Tensor{};
}

Tensor Model::wire_flat(const Tensor& stored) {
  if (stored.dtype == numerics().activations) return stored;
  const Tensor cast = memory_[Use::cast_weights].vector(numerics().activations, stored.cols);
  casts_.push_back({folded(stored), {{.plain = folded(cast)}}});
  return cast;
}

Embedding Model::wire_embedding(const std::string& name) {
  return {frozen_ ? frozen_->plain(layout_.at(name)) : find(weights_, name), grad_of(name)};
}

Layouts Model::wire_weight(const std::string& name, const Parameter& weight, bool fp8) {
  WeightCast::Request request{.rows = weight.rows,
                              .cols = weight.cols,
                              .by_rows = numerics().by_rows,
                              .parts = names_.parts_of(weight.name),
                              .for_backward = options_.training,
                              .one_layout = options_.one_layout};
  if (frozen_) return fp8 ? frozen_->fp8(weight, request, uses(RecipeKind::block)) : Layouts{frozen_->plain(weight)};

  const Tensor stored = weights_.of(weight);
  Arena& arena = memory_[Use::cast_weights];
  if (fp8) {
    const Quantizer quantizer = wire_quantizer(name + ".weight", DType::e4m3);
    request.scale = quantizer.scale;
    request.label = quantizer.label;
    casts_.emplace_back(stored, WeightCast::to_fp8(arena, request));
  } else if (stored.dtype != numerics().activations) {
    casts_.push_back({stored, {{.plain = arena.matrix(numerics().activations, stored.rows, stored.cols)}}});
  } else {
    return {.plain = stored};
  }
  return casts_.back().second.out;
}

Quantizer Model::labelled(Quantizer quantizer, const std::string& name) {
  quantizer.label = static_cast<int32_t>(cast_names_.size());
  cast_names_.push_back(name);
  return quantizer;
}

Quantizer Model::wire_quantizer(const std::string& name, DType format) {
  if (numerics().by_rows) return {.blocks = Blocks::rows};
  return labelled(uses(RecipeKind::block) ? Quantizer{.blocks = Blocks::strips} : scales_.add(name, format), name);
}

Linear Model::wire_linear(const std::string& name, const std::string& weight, bool fp8) {
  const Parameter& parameter = layout_.at(weight);
  Linear linear{.inputs = parameter.cols,
                .outputs = parameter.rows,
                .weight = wire_weight(name, parameter, fp8),
                .stored_weight = frozen_ ? Tensor{} : weights_.of(parameter),
                .bias = find(cast_vectors_, name + ".bias"),
                .weight_grad = grad_of(weight),
                .bias_grad = grad_of(name + ".bias"),
                .settled_weight = !options_.training};
  if (lora_) linear.lora = lora_->wire(weight, cast_adapters_, grads_);
  if (!fp8) return linear;
  const Recipe& recipe = numerics().recipe;
  linear.input_quantizer = wire_quantizer(name + ".input", DType::e4m3);
  // The format is in the name, because a scale fits only the format that it was made for.
  linear.grad_quantizer =
      wire_quantizer(fmt::format("{}.grad.{}", name, name_of(recipe.backward_format())), recipe.backward_format());
  if (uses(RecipeKind::block)) return linear;
  linear.fast_forward = recipe.fast_accumulation != FastAccumulation::off;
  linear.fast_backward = recipe.fast_accumulation == FastAccumulation::all;
  return linear;
}

LayerNorm Model::wire_norm(const std::string& name) const {
  return {{config().norm, static_cast<float>(config().norm_epsilon), find(cast_vectors_, name + ".gain"),
           find(cast_vectors_, name + ".bias")},
          grad_of(name + ".gain"),
          grad_of(name + ".bias")};
}

LayerNormMLP Model::wire_mlp(const std::string& prefix, const LayerNormLinear& up, const Linear& down) {
  LayerNormMLP mlp{up, config().activation, down};
  mlp.fused = !options_.training && !up.linear.lora;
  if (!options_.training || !up.linear.fp8() || !down.fp8() || mlp.activation != ActivationKind::swiglu) return mlp;
  mlp.fused = !uses(RecipeKind::block) && !up.linear.lora && !down.lora;
  const std::string wide = prefix + "up.output";
  if (numerics().fp8_swiglu_inputs) mlp.wide_quantizer = labelled(scales_.add(wide, DType::e4m3), wide);
  return mlp;
}

TransformerLayer Model::wire_layer(int64_t index) {
  const std::string prefix = fmt::format("layers.{}.", index);
  const Bf16Layers& in_bf16 = numerics().in_bf16;
  const bool fp8 = numerics().fp8_blocks && index >= in_bf16.first && index < config().layers - in_bf16.last;
  const auto linear = [&](const std::string& name) {
    const std::string weight = prefix + name + ".weight";
    const auto is_named = [&](const StoredWeight& part) { return is_picked(part, in_bf16.names); };
    return wire_linear(prefix + name, weight, fp8 && std::ranges::none_of(names_.parts_of(weight), is_named));
  };
  // In the order in which they run, which is that of the health figures.
  const Attention attention{{wire_norm(prefix + "attention_norm"), linear("qkv")},
                            config().heads,
                            rotary_table_,
                            linear("out"),
                            config().window,
                            wire_norm(prefix + "query_norm"),
                            wire_norm(prefix + "key_norm")};
  const LayerNormLinear up{wire_norm(prefix + "mlp_norm"), linear("up")};
  return {attention, wire_mlp(prefix, up, linear("down"))};
}

}  // namespace octavo
