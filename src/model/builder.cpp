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
      placement_(options.config, mesh().shape, options.lora || !options.training),
      held_(placement_.held(layout_, mesh().tensor.rank())),
      zero_buckets_(mesh(), memory, options.config.layers),
      names_(options.config),
      scales_(memory[Use::cast_weights], options.numerics.recipe,
              options.config.layers * kScalesInLayer + kScalesInLinear) {
  names_.check(numerics().in_bf16.names, "--bf16-layers");
  if (options.lora) lora_.emplace(layout_, names_, *options.lora);
  if (lora_ || !options.training) frozen_.emplace(held_, numerics().activations, memory[Use::weights]);
  if (options.training || lora_) weights_ = held_layout().allocate(memory[Use::weights], numerics().weights);
  if (options.training) grads_ = held_layout().allocate(memory[Use::gradients], numerics().weights);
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
  decoder_.head.linear.fast_input_grad = decoder_.head.linear.fast_weight_grad = false;
  decoder_.head.linear.factor = static_cast<float>(1 / options.temperature);
  decoder_.sequence_parallel = mesh().shape.tensor;
  if (mesh().shape.data > 1) decoder_.hooks = &zero_buckets_;
}

Tensor Model::find(const FlatParameters& values, const std::string& name) const {
  const Parameter* parameter = held_.find(name);
  return parameter != nullptr ? values.of(*parameter) : Tensor{};
}

Tensor Model::wire_flat(const Tensor& stored) {
  if (stored.dtype == numerics().activations) return stored;
  const Tensor cast = memory_[Use::cast_weights].vector(numerics().activations, stored.cols);
  casts_.push_back({folded(stored), {{.plain = folded(cast)}}});
  return cast;
}

Tensor Model::wire_grad(const Parameter& matrix) {
  return frozen_ ? Tensor{} : zero_buckets_.grad(matrix, grad_of(matrix.name));
}

Embedding Model::wire_embedding(const std::string& name) {
  const Parameter table = split(name);
  return {placement_.is_sharded(table) ? zero_buckets_.gathered(table, stored(name)) : stored(name), wire_grad(table)};
}

Tensor Model::wire_plain(const Parameter& weight) {
  Tensor held = stored(weight.name);
  if (held.dtype != numerics().activations) {
    casts_.push_back(
        {held, {{.plain = memory_[Use::cast_weights].matrix(numerics().activations, held.rows, held.cols)}}});
    held = casts_.back().second.out.plain;
  }
  return placement_.is_sharded(weight) ? zero_buckets_.gathered(weight, held) : held;
}

Layouts Model::wire_fp8(const std::string& name, const Parameter& weight) {
  const std::vector<StoredWeight> parts = split_parts(names_.parts_of(weight.name), mesh().shape.tensor);
  const bool is_sharded = placement_.is_sharded(weight);
  WeightCast::Request request{.rows = weight.rows,
                              .cols = weight.cols,
                              .by_rows = numerics().by_rows,
                              .parts = parts,
                              .for_backward = options_.training,
                              .one_layout = options_.one_layout || zero_buckets_.passes_through(weight)};
  if (!frozen_) {
    const Quantizer quantizer = wire_quantizer(name + ".weight", DType::e4m3);
    request.scale = quantizer.scale;
    request.label = quantizer.label;
  }
  if (is_sharded && uses(RecipeKind::block))
    return zero_buckets_.cast_when_gathered(weight, stored(weight.name), request);

  const Parameter& held = held_.at(weight.name);
  request.rows = held.rows;
  request.for_backward = options_.training && !is_sharded;
  Layouts out =
      frozen_
          ? frozen_->fp8(held, request, uses(RecipeKind::block))
          : casts_.emplace_back(weights_.of(held), WeightCast::to_fp8(memory_[Use::cast_weights], request)).second.out;
  if (!is_sharded) return out;
  out.fp8 = zero_buckets_.gathered(weight, out.fp8);
  if (!request.one_layout) out.fp8_transposed = zero_buckets_.transposed(weight, out.fp8);
  return out;
}

void Model::wire_bias(Linear& linear, const std::string& name, const Parameter& whole_weight) {
  const int64_t rank = mesh().tensor.rank();
  linear.bias = find(cast_vectors_, name);
  linear.bias_grad = grad_of(name);
  if (placement_.splits_inputs(whole_weight) && rank > 0) linear.bias = {};  // the ranks' outputs are summed
  if (!linear.bias || !placement_.splits_outputs(whole_weight)) return;
  const SplitBias& own = split_biases_.emplace_back(memory_[Use::cast_weights], linear.bias, linear.bias_grad,
                                                    placement_.outputs_of(whole_weight, rank));
  linear.bias = own.values();
  linear.bias_grad = own.grad();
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
  const Parameter parameter = split(weight);
  Linear linear{.inputs = parameter.cols,
                .outputs = parameter.rows,
                .weight = fp8 ? wire_fp8(name, parameter) : Layouts{wire_plain(parameter)},
                .stored_weight = frozen_ || placement_.is_sharded(parameter) ? Tensor{} : stored(weight),
                .weight_grad = wire_grad(parameter),
                .settled_weight = !options_.training};
  wire_bias(linear, name + ".bias", layout_.at(weight));
  if (lora_) {
    linear.lora = split_adapter(lora_->wire(weight, cast_adapters_, grads_), placement_, layout_.at(weight),
                                mesh().tensor.rank());
  }
  if (!fp8) return linear;
  const Recipe& recipe = numerics().recipe;
  linear.input_quantizer = wire_quantizer(name + ".input", DType::e4m3);
  // The format is in the name, because a scale fits only the format that it was made for.
  linear.grad_quantizer =
      wire_quantizer(fmt::format("{}.grad.{}", name, name_of(recipe.backward_format())), recipe.backward_format());
  if (uses(RecipeKind::block)) return linear;
  linear.fast_forward = recipe.fast_accumulation != FastAccumulation::off;
  linear.fast_input_grad = linear.fast_weight_grad = recipe.fast_accumulation == FastAccumulation::all;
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
                            placement_.heads(),
                            rotary_table_,
                            linear("out"),
                            config().window,
                            wire_norm(prefix + "query_norm"),
                            wire_norm(prefix + "key_norm")};
  const LayerNormLinear up{wire_norm(prefix + "mlp_norm"), linear("up")};
  return {attention, wire_mlp(prefix, up, linear("down"))};
}

}  // namespace octavo
