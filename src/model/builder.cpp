// How a Model is built: where each tensor lies, and which layer reads it.

#include <algorithm>

#include "model/arch/draft_head.h"
#include "model/arch/linear_names.h"
#include "model/arch/tensor_names.h"
#include "model/delta_net_weights.h"
#include "model/model.h"

namespace octavo {
namespace {

/// A flat buffer as a matrix, which is the shape that kernels are quick on.
Tensor folded(const Tensor& flat) {
  constexpr int64_t kCols = Arena::kAlignment / size_of(DType::bf16);
  return Tensor::dense(flat.data, flat.dtype, flat.cols / kCols, kCols);
}

/// A linear layer has up to three, the head's included, and a block one more for its activation's input.
int64_t most_scales(const ModelConfig& config, const ParameterLayout& layout) {
  const int64_t readers = config.is_draft_head() ? std::ssize(config.read_layers) + 1 : 0;
  return 3 * (std::ranges::count(layout.all(), Parameter::Role::linear, &Parameter::role) + 1 + readers) +
         std::ssize(config.layers);
}

}  // namespace

/// Wires the decoder to the model's buffers, layer by layer, as the specs declare.
///
/// Norms ignore the size of their input. So the residual stream is kept divided by `residual_multiplier`, which then
/// changes only the embedding and the norms' epsilon, and each branch still joins the stream in its last GEMM.
class Model::Builder {
 public:
  explicit Builder(Model& model)
      : model_(model), config_(model.config()), numerics_(model.numerics()), placement_(model.placement_) {}

  void build() {
    model_.cast_vectors_.vectors =
        in_activation_type(is_frozen() ? model_.frozen_->vectors() : model_.weights_.vectors);
    if (model_.lora_) model_.cast_adapters_.matrices = in_activation_type(model_.weights_.matrices);
    Decoder& decoder = model_.decoder_;
    if (config_.learned_positions) decoder.positions = embedding("positions");
    decoder.tokens = embedding("embedding");
    decoder.embedding_factor = static_cast<float>(config_.embedding_multiplier / config_.residual_multiplier);
    for (size_t index = 0; config_.is_draft_head() && index <= config_.read_layers.size(); ++index)
      decoder.states.readers.push_back(state_reader(kStateReaders.at(index)));
    for (size_t index = 0; index < config_.layers.size(); ++index) decoder.layers.push_back(layer(index));
    decoder.final_norm = stream_norm("final_norm", config_.final_norm);
    decoder.head = {head(), static_cast<float>(config_.logit_cap / model_.options_.temperature)};
    decoder.sequence_parallel = model_.mesh().shape.tensor;
    if (model_.mesh().shape.data > 1) decoder.hooks = &model_.zero_buckets_;
  }

 private:
  /// How this rank stores a matrix, and what its layer reads.
  struct Storage {
    Parameter own;            ///< with the shape that this rank's layer sees
    bool fp8 = false;         ///< or else the type of the activations
    bool sharded = false;     ///< over the data-parallel ranks, and gathered for the layer
    bool one_layout = false;  ///< the backward pass transposes it
  };

  Storage storage_of(const std::string& name) const {
    const Parameter own = placement_.split(model_.layout_.at(name), rank());
    const Bf16Layers& in_bf16 = numerics_.in_bf16;
    const auto index = static_cast<int64_t>(own.layer.value_or(0));
    const bool is_kept_out = !own.takes_fp8() || index < in_bf16.first ||
                             index >= std::ssize(config_.layers) - in_bf16.last || is_picked(own, in_bf16.names);
    return {.own = own,
            .fp8 = own.layer ? numerics_.fp8_blocks && !is_kept_out : numerics_.fp8_head,
            .sharded = placement_.is_sharded(own),
            .one_layout = model_.options_.one_layout || buckets_of(own).passes_through(own)};
  }

  bool is_frozen() const { return model_.frozen_.has_value(); }
  bool is_training() const { return model_.options_.training; }
  bool uses_blocks() const { return model_.uses(RecipeKind::block); }
  int64_t rank() const { return model_.mesh().tensor.rank(); }
  Arena& casts() const { return model_.memory_[Use::cast_weights]; }
  ZeroBuckets& buckets_of(const Parameter& own) const { return model_.zero_buckets_.of(own); }
  const Parameter& held(const std::string& name) const { return model_.held_.at(name); }
  Tensor vector(const std::string& name) const { return model_.cast_vectors_.of(held(name)); }
  Tensor grad_of(const std::string& name) const { return is_frozen() ? Tensor{} : model_.grads_.of(held(name)); }

  /// What this rank stores of a matrix, unquantized.
  Tensor stored(const std::string& name) {
    return is_frozen() ? model_.frozen_->plain(held(name)) : model_.weights_.of(held(name));
  }

  Tensor in_activation_type(const Tensor& flat) {
    if (flat.dtype == numerics_.activations) return flat;
    const Tensor cast = casts().vector(numerics_.activations, flat.cols);
    model_.casts_.push_back({folded(flat), {{.plain = folded(cast)}}});
    return cast;
  }

  Tensor matrix_grad(const Parameter& own) {
    return is_frozen() ? Tensor{} : buckets_of(own).grad(own, grad_of(own.name));
  }

  Tensor whole(const Storage& storage, const Tensor& shard) {
    return storage.sharded ? buckets_of(storage.own).gathered(storage.own, shard) : shard;
  }

  Embedding embedding(const std::string& name) {
    const Storage storage = storage_of(name);
    return {whole(storage, stored(name)), matrix_grad(storage.own)};
  }

  Tensor plain_weight(const Storage& storage) {
    const Tensor shard = stored(storage.own.name);
    if (shard.dtype == numerics_.activations || numerics_.as_stored) return whole(storage, shard);
    const Tensor cast = casts().matrix(numerics_.activations, shard.rows, shard.cols);
    model_.casts_.push_back({shard, {{.plain = cast}}});
    return whole(storage, cast);
  }

  Layouts fp8_weight(const std::string& module, const Storage& storage) {
    const Parameter& own = storage.own;
    const std::vector<StoredWeight> parts = split_parts(own.parts, model_.mesh().shape.tensor);
    WeightCast::Request request{.rows = own.rows,
                                .cols = own.cols,
                                .by_rows = numerics_.by_rows,
                                .parts = parts,
                                .for_backward = is_training(),
                                .one_layout = storage.one_layout,
                                .experts = uses_blocks() ? 0 : own.experts};
    if (!is_frozen() && request.experts == 0) {
      const Quantizer scaled = quantizer(module + ".weight", DType::e4m3);
      request.scale = scaled.scale;
      request.label = scaled.label;
    }
    ZeroBuckets& buckets = buckets_of(own);
    // A shard may end inside a block, or inside an expert.
    if (storage.sharded && (uses_blocks() || own.experts > 0))
      return buckets.cast_when_gathered(own, stored(own.name), request);

    const Parameter& shard = held(own.name);
    request.rows = shard.rows;
    request.for_backward = is_training() && !storage.sharded;
    Layouts out = is_frozen()
                      ? model_.frozen_->fp8(shard, request, uses_blocks())
                      : model_.casts_.emplace_back(stored(own.name), WeightCast::to_fp8(casts(), request)).second.out;
    out.fp8 = whole(storage, out.fp8);
    if (storage.sharded && !storage.one_layout) out.fp8_transposed = buckets.transposed(own, out.fp8);
    return out;
  }

  void add_bias(Linear& linear, const std::string& module) {
    const Parameter& weight = model_.layout_.at(module + ".weight");
    linear.bias = vector(module + ".bias");
    linear.bias_grad = grad_of(module + ".bias");
    if (placement_.splits_inputs(weight) && rank() > 0) linear.bias = {};  // the ranks' outputs are summed
    if (!placement_.splits_outputs(weight)) return;
    const SplitBias& own = model_.split_biases_.emplace_back(casts(), linear.bias, linear.bias_grad,
                                                             placement_.outputs_of(weight, rank()));
    linear.bias = own.values();
    linear.bias_grad = own.grad();
  }

  Quantizer labelled(Quantizer quantizer, const std::string& name) {
    quantizer.label = static_cast<int32_t>(model_.cast_names_.size());
    model_.cast_names_.push_back(name);
    return quantizer;
  }

  Quantizer quantizer(const std::string& name, DType format) {
    if (numerics_.by_rows) return {.blocks = Blocks::rows};
    return labelled(uses_blocks() ? Quantizer{.blocks = Blocks::strips} : model_.scales_.add(name, format), name);
  }

  AdapterBank adapter_bank(const Parameter& own) {
    const auto [slots, highest_rank] = model_.options_.adapter_slots;
    const std::vector<StoredWeight> parts = split_parts(own.parts, model_.mesh().shape.tensor);
    const int64_t rank = round_up(highest_rank, kRankStep);
    Arena& arena = model_.memory_[Use::weights];
    const int64_t matrices = own.experts > 0 ? std::ssize(own.fused) : std::ssize(parts);  // see TileSlots
    AdapterBank bank{.a = arena.matrix(numerics_.activations, slots * matrices * rank, own.cols),
                     .b = arena.matrix(numerics_.activations, slots * own.rows, rank),
                     .parts = matrices / std::max<int64_t>(own.experts, 1)};
    if (bank.parts > 1) bank.second = own.experts > 0 ? own.fused.front() : parts[1].first;
    if (bank.parts > 2) bank.third = parts[2].first;
    return model_.adapter_banks_[own.name] = bank;
  }

  Linear linear(const std::string& module, const std::string& weight, bool has_bias) {
    const Storage storage = storage_of(weight);
    Linear linear{.inputs = storage.own.cols,
                  .outputs = storage.own.rows / std::max<int64_t>(storage.own.experts, 1),
                  .weight = storage.fp8 ? fp8_weight(module, storage) : Layouts{plain_weight(storage)},
                  .stored_weight = is_frozen() || storage.sharded ? Tensor{} : stored(weight),
                  .weight_grad = matrix_grad(storage.own),
                  .fast_forward = numerics_.as_stored,
                  .settled_weight = !is_training(),
                  .experts = storage.own.experts};
    if (has_bias) add_bias(linear, module);
    if (model_.options_.adapter_slots.count > 0 && storage.own.layer && storage.own.in_mixture != MixturePart::router)
      linear.adapters = adapter_bank(storage.own);
    if (model_.lora_) {
      const Lora adapter = model_.lora_->wire(weight, model_.cast_adapters_, model_.grads_);
      linear.lora = split_adapter(adapter, placement_, model_.layout_.at(weight), model_.mesh().seat());
      if (linear.lora && linear.experts == 0) {
        linear.lora.joined_b = casts().matrix(numerics_.activations, linear.lora.a.rows, linear.outputs);
        model_.adapters_.push_back(linear.lora);
      }
    }
    if (!storage.fp8) return linear;
    const Recipe& recipe = numerics_.recipe;
    linear.input_quantizer = quantizer(module + ".input", DType::e4m3);
    // The format is in the name, because a scale fits only the format that it was made for.
    const DType format = recipe.backward_format();
    linear.grad_quantizer = quantizer(fmt::format("{}.grad.{}", module, name_of(format)), format);
    if (uses_blocks()) return linear;
    linear.fast_forward = recipe.fast_accumulation != FastAccumulation::off;
    linear.fast_input_grad = linear.fast_weight_grad = recipe.fast_accumulation == FastAccumulation::all;
    return linear;
  }

  Linear linear(const std::string& module, bool has_bias) { return linear(module, module + ".weight", has_bias); }

  Linear head() {
    Linear head = linear("head", config_.tied_embeddings ? "embedding" : "head.weight", false);
    head.fast_input_grad = head.fast_weight_grad = false;
    head.factor = static_cast<float>(1 / (model_.options_.temperature * config_.logit_divisor));
    head.grad_factor = static_cast<float>(1 / config_.logit_divisor);
    return head;
  }

  /// Without the factor, each step would move what it adds far more than the embedding, and drown that.
  LayerNormLinear state_reader(const StateReaderNames& names) {
    LayerNormLinear reader{norm(std::string(names.norm), config_.final_norm), linear(std::string(names.linear), false)};
    reader.linear.factor = reader.linear.grad_factor = 0.25F / std::sqrt(static_cast<float>(config_.hidden_size));
    return reader;
  }

  LayerNorm norm(const std::string& module, const NormSpec& spec) const {
    LayerNorm norm{{spec.kind, static_cast<float>(spec.epsilon), vector(module + ".gain")}, grad_of(module + ".gain")};
    norm.weights.gain_offset = spec.zero_centred ? 1 : 0;
    if (spec.kind != NormKind::layer) return norm;
    norm.weights.bias = vector(module + ".bias");
    norm.bias_grad = grad_of(module + ".bias");
    return norm;
  }

  LayerNorm stream_norm(const std::string& module, NormSpec spec) const {
    spec.epsilon /= config_.residual_multiplier * config_.residual_multiplier;
    return norm(module, spec);
  }

  LayerNorm pre_norm(const std::string& module, const LayerSpec& layer) const {
    return layer.has_pre_norms() ? stream_norm(module, layer.norm) : LayerNorm{.is_identity = true};
  }

  /// Layers with the same settings share one.
  RotaryTables rotary_tables(const AttentionSpec& spec) {
    const std::optional<Rotary> rotary = Rotary::of(spec);
    if (!rotary) return {};
    auto& tables = model_.rotary_tables_;
    const auto known = std::ranges::find(tables, *rotary, &std::pair<Rotary, RotaryTables>::first);
    if (known != tables.end()) return known->second;
    return tables.emplace_back(*rotary, rotary->place(model_.memory_[Use::weights], model_.options_.positions)).second;
  }

  // Each sublayer wires its linear layers in the order in which they run, which is that of the health figures.

  Mixer sublayer(size_t index, const LayerSpec& layer, const AttentionSpec& spec) {
    const std::string prefix = layer_prefix(index);
    const Heads heads = placement_.own_heads(spec.heads);
    const auto qk_norm = [&](const char* name) {
      return spec.qk_norm != QkNorm::none ? norm(prefix + name, layer.norm) : LayerNorm{};
    };
    return {Attention{{pre_norm(prefix + "attention_norm", layer), linear(prefix + "qkv", spec.qkv_bias)},
                      {heads, rotary_tables(spec), spec.qk_norm, qk_norm("query_norm"), qk_norm("key_norm")},
                      linear(prefix + "out", spec.out_bias),
                      spec.window,
                      static_cast<float>(spec.cap),
                      numerics_.fp8_attention,
                      model_.score_peaks(index).slice_cols(rank() * heads.queries, heads.queries),
                      spec.has_gate}};
  }

  Mixer sublayer(size_t index, const LayerSpec& layer, const DeltaNetSpec& spec) {
    const std::string prefix = layer_prefix(index);
    const int64_t ranks = model_.mesh().shape.tensor;
    const DeltaShape shape = spec.shape.share(ranks);
    const FlatParameters in_fp32{.vectors = is_frozen() ? model_.frozen_->vectors() : model_.weights_.vectors};
    const auto weight = [&](const char* name) { return in_fp32.of(held(prefix + name)); };
    return {DeltaNet{pre_norm(prefix + "attention_norm", layer), shape, linear(prefix + "delta_in", false),
                     linear(prefix + "delta_gates", false), own_filters(weight("filters"), shape, rank(), ranks),
                     own_filters(grad_of(prefix + "filters"), shape, rank(), ranks),
                     own_decay({weight("log_rates"), weight("step_biases")}, shape, rank()),
                     own_decay({grad_of(prefix + "log_rates"), grad_of(prefix + "step_biases")}, shape, rank()),
                     norm(prefix + "delta_norm", {.epsilon = layer.norm.epsilon}),
                     linear(prefix + "delta_out", false)}};
  }

  LayerNormMLP mlp(const std::string& prefix, const LayerNorm& before, const MlpSpec& spec) {
    LayerNormMLP mlp{{before, linear(prefix + "up", spec.bias)}, spec.activation, linear(prefix + "down", spec.bias)};
    const Linear& up = mlp.up.linear;
    mlp.fused = !is_training();
    if (!is_training() || !up.fp8() || !mlp.down.fp8()) return mlp;
    mlp.fused = !uses_blocks();
    const std::string preactivation = prefix + "up.output";
    if (numerics_.fp8_swiglu_inputs && is_gated(mlp.activation))
      mlp.preactivation_quantizer = labelled(model_.scales_.add(preactivation, DType::e4m3), preactivation);
    return mlp;
  }

  FeedForward sublayer(size_t index, const LayerSpec& layer, const MlpSpec& spec) {
    const std::string prefix = layer_prefix(index);
    return {mlp(prefix, pre_norm(prefix + "mlp_norm", layer), spec)};
  }

  FeedForward sublayer(size_t index, const LayerSpec& layer, const MixtureSpec& spec) {
    const std::string prefix = layer_prefix(index);
    Mixture mixture{.norm = pre_norm(prefix + "mlp_norm", layer),
                    .rule = spec.router,
                    .router = linear(prefix + "router", false),
                    .activation = spec.expert.activation};
    if (spec.has_choice_bias) {
      const FlatParameters in_fp32{.vectors = is_frozen() ? model_.frozen_->vectors() : model_.weights_.vectors};
      mixture.choice_bias = in_fp32.of(held(prefix + "choice_bias"));
    }
    if (spec.shared_experts > 0) mixture.shared = mlp(prefix + "shared.", {.is_identity = true}, spec.expert);
    if (spec.gated_shared_size > 0) mixture.shared_gate = {linear(prefix + "shared_gate", false)};
    const LayerNormMLP experts = mlp(prefix + "experts.", {}, spec.expert);
    mixture.up = experts.up.linear;
    mixture.down = experts.down;
    mixture.preactivation_quantizer = experts.preactivation_quantizer;
    if (model_.mesh().shape.experts > 1) mixture.exchange.ranks = &model_.mesh().experts;
    if (const Tensor& loads = model_.expert_loads_) {
      mixture.loads = loads.slice_rows(mixtures_++, 1);
      mixture.balance = static_cast<float>(model_.options_.balance_loss / static_cast<double>(loads.rows));
    }
    return {mixture};
  }

  TransformerLayer layer(size_t index) {
    const LayerSpec& spec = config_.layers[index];
    const std::string prefix = layer_prefix(index);
    const auto wire = [&](const auto& kind) { return sublayer(index, spec, kind); };
    const auto post_norm = [&](const char* name) {
      return spec.has_post_norms() ? norm(prefix + name, spec.norm) : LayerNorm{};
    };
    return {std::visit(wire, spec.mixer),
            std::visit(wire, spec.feed_forward),
            {post_norm("attention_post_norm"), post_norm("mlp_post_norm")}};
  }

  Model& model_;
  const ModelConfig& config_;
  const Numerics& numerics_;
  const Placement& placement_;
  int64_t mixtures_ = 0;  ///< wired so far
};

Model::Model(const ModelOptions& options, Memory& memory)
    : options_(options),
      memory_(memory),
      layout_(options.config),
      placement_(options.config, mesh().shape, options.lora || !options.training),
      held_(placement_.held(layout_, mesh().tensor.rank())),
      zero_buckets_(mesh(), memory, std::ssize(options.config.layers)),
      scales_(memory[Use::cast_weights], options.numerics.recipe, most_scales(options.config, layout_)) {
  check_patterns(layout_, numerics().in_bf16.names, "--bf16-layers");
  if (options.lora) lora_.emplace(layout_, *options.lora, options.config.has_vision_tower);
  const DType frozen_type = numerics().as_stored ? numerics().weights : numerics().activations;
  if (lora_ || !options.training) frozen_.emplace(held_, frozen_type, memory[Use::weights]);
  if (options.training || lora_) weights_ = held_layout().allocate(memory[Use::weights], numerics().weights);
  if (options.training) grads_ = held_layout().allocate(memory[Use::gradients], numerics().weights);
  if (options.tracks_scores) {
    int64_t heads = 0;
    for (const AttentionSpec& attention : config().attentions()) heads = std::max(heads, attention.heads.queries);
    score_peaks_ = memory[Use::gradients].matrix(DType::f32, std::ssize(config().layers), heads);
  }
  if (const MixtureSpec* mixture = config().mixture()) {
    const auto is_sparse = [](const LayerSpec& layer) { return layer.mixture() != nullptr; };
    if (options.training) {
      expert_loads_ = memory[Use::gradients].matrix(DType::f32, std::ranges::count_if(config().layers, is_sparse),
                                                    mixture->router.experts);
    }
  }
  Builder(*this).build();
}

}  // namespace octavo
