#include "python/layers.h"

#include "nn/transformer_layer.h"
#include "python/status.h"

namespace octavo::python {
namespace {

int64_t bytes_of_layout(Casts casts, int64_t outputs, int64_t inputs) {
  Scale any;
  const Quantizer quantizer = quantizer_of(casts, DType::e4m3, &any, Blocks::squares);
  Arena rowwise;
  Arena transposed;
  quantizer.place(rowwise, outputs, inputs, {.rowwise = true});
  quantizer.place(transposed, outputs, inputs, {.transposed = true});
  return std::max(rowwise.peak(), transposed.peak());
}

Layouts layouts_of(const CastWeight& weight, Casts casts, int64_t outputs, int64_t inputs) {
  const Quantizer quantizer = quantizer_of(casts, DType::e4m3, weight.scale, Blocks::squares);
  const int64_t bytes = bytes_of_layout(casts, outputs, inputs);
  Arena rowwise(weight.rowwise, bytes);
  Arena transposed(weight.transposed, bytes);
  Layouts layouts{.scale = quantizer.scale, .blocks = quantizer.blocks};
  if (weight.rowwise != nullptr) layouts = quantizer.place(rowwise, outputs, inputs, {.rowwise = true});
  return layouts.with_transposed(
      quantizer.place(transposed, outputs, inputs, {.transposed = weight.transposed != nullptr}));
}

/// One pass through one layer.
class LayerPass {
 public:
  LayerPass(Backend& backend, Arena& scratch, const LayerCall& call)
      : call_(call),
        context_{backend, scratch, call.dtype, call.scaling, call.margin},
        saved_(scratch.dry() ? Arena() : Arena(call.saved, call.saved_bytes)) {}

  /// Gives the bytes that are kept for the backward pass.
  int64_t run() {
    if (call_.saves_scales) y_grad_ ? take_saved_scales() : save_scales();
    if (vector_sums_) context_.run(Fill{vector_sums_});
    switch (call_.kind) {
      case LayerKind::norm: run_norm(); break;
      case LayerKind::linear: run_linear(); break;
      case LayerKind::mlp: run_mlp(); break;
      case LayerKind::attention: run_attention(); break;
      case LayerKind::core_attention: run_core_attention(); break;
      case LayerKind::transformer: run_transformer(); break;
      case LayerKind::rope: run_rope(); break;
    }
    for (const Cast& cast : adapter_grads_) context_.run(cast);
    if (vector_sums_.dtype != vector_grads_.dtype) context_.run(Cast{vector_sums_, {vector_grads_}});
    return saved_.peak();
  }

 private:
  Scale* room_for_scales() { return static_cast<Scale*>(saved_.bytes(CopyScales::kMost * sizeof(Scale))); }

  void save_scales() {
    CopyScales op{.to = room_for_scales()};
    for (size_t index = 0; index < call_.linears.size(); ++index) {
      const LinearViews& views = call_.linears[index];
      op.from.at(2 * index) = views.input_scale;
      if (views.weight != nullptr) op.from.at(2 * index + 1) = views.cast.scale;
    }
    context_.run(op);
  }

  void take_saved_scales() {
    Scale* saved = room_for_scales();
    for (LinearViews& views : call_.linears) {
      for (Scale** scale : {&views.input_scale, &views.cast.scale}) {
        if (*scale == nullptr) *scale = saved;
        ++saved;
      }
    }
  }

  void run_norm() {
    const LayerNorm::Saved saved = LayerNorm::plan(room(), x_);
    const LayerNorm layer = norm(0, call_.x_cols);
    y_grad_ ? layer.backward(context_, saved, y_grad_, x_grad()) : layer.forward(context_, saved, {y_});
  }

  void run_linear() {
    const LayerNormLinear layer = entrance(0);
    const LayerNormLinear::Saved saved = layer.plan(room(), x_);
    y_grad_ ? layer.backward(context_, saved, cast_y_grad(layer.linear), x_grad()) : layer.forward(context_, saved, y_);
  }

  void run_mlp() {
    const LayerNormMLP layer = mlp(0);
    const LayerNormMLP::Saved saved = layer.plan(room(), x_);
    if (y_grad_) return layer.backward(context_, saved, cast_y_grad(layer.down), x_grad());
    layer.forward(context_, saved, y_, residual());
  }

  void run_attention() {
    const Attention layer = attention();
    const Attention::Saved saved = layer.plan(room(), x_);
    if (y_grad_) return layer.backward(context_, saved, sequences(), cast_y_grad(layer.out), x_grad());
    layer.forward(context_, saved, sequences(), y_, residual());
  }

  void run_transformer() {
    const TransformerLayer layer{{attention()}, {mlp(1)}};
    TransformerLayer::Saved saved{x_, layer.mixer.plan(room(), x_), room().matrix(call_.x_cols)};
    saved.feed_forward = layer.feed_forward.plan(room(), saved.middle);
    if (!y_grad_) return layer.forward(context_, saved, sequences(), y_);
    // TransformerLayer::backward works in place, and y's gradient is the caller's.
    const Tensor stream = x_grad().out.plain;
    const Layouts middle_grad = layer.mixer.last_linear().output_grad(context_, call_.rows, stream);
    layer.feed_forward.backward(context_, saved.feed_forward, cast_y_grad(layer.feed_forward.last_linear()),
                                InputGrad{middle_grad, y_grad_});
    layer.mixer.backward(context_, saved.mixer, sequences(), middle_grad, InputGrad{{stream}, stream});
  }

  void run_core_attention() {
    const Heads& heads = call_.attention.heads;
    const auto [q, k, v] = heads_in(x_, heads);
    const Tensor log_sums = saved_.vector(DType::f32, call_.rows * heads.queries);
    const CausalAttention op{heads, call_.attention.documents, q, k, v, y_, log_sums, call_.attention.window};
    if (!y_grad_) return context_.run(op);
    const auto [q_grad, k_grad, v_grad] = heads_in(x_grad().out.plain, heads);
    context_.run(CausalAttentionBackward{op, y_grad_, q_grad, k_grad, v_grad});
  }

  void run_rope() {
    const Rotation rotation{rotary_table(), sequences().positions.within, call_.attention.heads.queries};
    if (y_grad_) return context_.run(RopeBackward{rotation, y_grad_, x_grad().out});
    context_.run(Cast{x_, {y_}});
    context_.run(Rope{rotation, y_});
  }

  Room room() { return {saved_, call_.dtype, call_.rows, call_.for_backward}; }
  Tensor rows_at(void* data, int64_t cols) const { return padded_view(data, call_.dtype, call_.rows, cols); }
  Tensor residual() const { return call_.adds_x ? x_ : Tensor{}; }
  InputGrad x_grad() const { return {{rows_at(call_.x_grad, call_.x_cols)}, call_.adds_x ? y_grad_ : Tensor{}}; }

  Tensor sums_at(VectorStart start, int64_t size) const {
    if (!vector_sums_ || start < 0) return {};
    return padded_view(static_cast<float*>(vector_sums_.data) + start, DType::f32, 1, size);
  }

  Sequences sequences() const {
    return {{Tensor::dense(call_.attention.positions, DType::i32, 1, call_.rows)}, call_.attention.documents};
  }

  Tensor rotary_table() const {
    const AttentionViews& views = call_.attention;
    return Tensor::dense(views.rotary_table, DType::f32, views.rotary_positions, views.heads.size);
  }

  Attention attention() {
    const AttentionViews& views = call_.attention;
    const Tensor table = rotary_table();
    QueryKeyTransform transform{views.heads, {table}};
    if (views.has_head_norms)
      transform = {views.heads, {table}, QkNorm::before_rope, norm(1, views.heads.size), norm(2, views.heads.size)};
    return {entrance(0), transform, linear(call_.linears[1]), views.window};
  }

  /// A branch has one norm and two linear layers.
  LayerNormMLP mlp(size_t branch) {
    return {.up = entrance(branch),
            .activation = call_.activation,
            .down = linear(call_.linears[2 * branch + 1]),
            .fused = call_.casts == Casts::tensors};
  }

  LayerNormLinear entrance(size_t branch) {
    return {norm(branch * (call_.attention.has_head_norms ? 3 : 1), call_.x_cols), linear(call_.linears[2 * branch])};
  }

  LayerNorm norm(size_t index, int64_t cols) const {
    const NormViews& views = call_.norms.at(index);
    const auto vector = [&](void* data) { return padded_view(data, views.dtype, 1, cols); };
    return {{views.kind, views.epsilon, vector(views.gain), vector(views.bias)},
            sums_at(views.gain_grad, cols),
            sums_at(views.bias_grad, cols)};
  }

  Layouts weight_of(const LinearViews& views) {
    const Tensor weight = padded_view(views.weight, views.weight_dtype, views.outputs, views.inputs);
    if (call_.casts == Casts::none) return {weight};
    if (!weight && !views.saves_transposed) return layouts_of(views.cast, call_.casts, views.outputs, views.inputs);

    const Quantizer quantizer = quantizer_of(call_.casts, DType::e4m3, views.cast.scale, Blocks::squares);
    const auto rowwise = [&] {
      return quantizer.place(context_.scratch, views.outputs, views.inputs, {.rowwise = true});
    };
    Layouts layouts = y_grad_ ? Layouts{.scale = quantizer.scale, .blocks = quantizer.blocks} : rowwise();
    if (y_grad_ || views.saves_transposed) {
      Arena& home = views.saves_transposed ? saved_ : context_.scratch;
      layouts = layouts.with_transposed(quantizer.place(home, views.outputs, views.inputs, {.transposed = true}));
    }
    if (weight) context_.with(y_grad_ ? Scaling::frozen : call_.scaling).produce(Cast{weight, layouts});
    return layouts;
  }

  Lora lora_of(const LinearViews& views) {
    const int64_t rank = views.adapter_rank;
    const int64_t parts = std::ranges::count_if(views.adapters, &AdapterViews::outputs);
    if (parts == 0) return {};
    Lora lora{.a = saved_.matrix(call_.dtype, parts * rank, views.inputs),
              .a_grad = sums_for_backward(parts * rank, views.inputs),
              .factor = views.adapter_factor,
              .joined_b = saved_.matrix(call_.dtype, parts * rank, views.outputs)};
    for (int64_t index = 0; index < parts; ++index) {
      const AdapterViews& own = views.adapters.at(index);
      const Lora::Part part{own.first, context_.temporary(own.outputs, rank), sums_for_backward(own.outputs, rank)};
      const auto like = [&](const Tensor& ours, void* data) {
        return Tensor::dense(data, views.adapter_dtype, ours.rows, ours.cols);
      };
      const auto rows_of = [&](const Tensor& stacked) { return stacked.slice_rows(index * rank, rank); };
      lora.parts.push_back(part);
      if (!y_grad_) {
        context_.run(Cast{like(rows_of(lora.a), own.a), {rows_of(lora.a)}});
        context_.run(Cast{like(part.b, own.b), {part.b}});
      } else if (own.a_grad != nullptr) {
        adapter_grads_.push_back({rows_of(lora.a_grad), {like(rows_of(lora.a), own.a_grad)}});
        adapter_grads_.push_back({part.b_grad, {like(part.b, own.b_grad)}});
      }
    }
    if (y_grad_) return lora;
    context_.run(Fill{lora.joined_b});
    lora.join(context_);
    return lora;
  }

  /// FP32 zeros in scratch space, and nothing in the forward pass.
  Tensor sums_for_backward(int64_t rows, int64_t cols) const {
    if (!y_grad_) return {};
    const Tensor sums = context_.scratch.matrix(DType::f32, rows, cols);
    context_.run(Fill{sums});
    return sums;
  }

  Linear linear(const LinearViews& views) {
    return {.inputs = views.inputs,
            .outputs = views.outputs,
            .weight = weight_of(views),
            .bias = padded_view(views.bias, call_.dtype, 1, views.outputs),
            .weight_grad = padded_view(views.weight_grad, views.weight_grad_dtype, views.outputs, views.inputs),
            .bias_grad = sums_at(views.bias_grad, views.outputs),
            .input_quantizer = quantizer_of(call_.casts, DType::e4m3, views.input_scale, Blocks::strips),
            .grad_quantizer = quantizer_of(call_.casts, call_.grad_format, views.grad_scale, Blocks::strips),
            .fast_forward = call_.fast_forward,
            .fast_input_grad = call_.fast_input_grad,
            .fast_weight_grad = call_.fast_weight_grad,
            .replaces_weight_grad = !views.adds_weight_grad,
            .lora = lora_of(views)};
  }

  Layouts cast_y_grad(const Linear& last) const {
    const Layouts grad = last.output_grad(context_, call_.rows, y_grad_);
    if (grad.without_plain().wanted()) context_.produce(Cast{y_grad_, grad.without_plain()});
    return grad;
  }

  LayerCall call_;
  Context context_;
  Arena saved_;
  std::vector<Cast> adapter_grads_;  ///< from their sums to the caller's memory
  Tensor x_ = rows_at(call_.x, call_.x_cols);
  Tensor y_ = rows_at(call_.y, call_.y_cols);
  Tensor y_grad_ = rows_at(call_.y_grad, call_.y_cols);
  Tensor vector_grads_ = padded_view(call_.vector_grads, call_.vector_grads_dtype, 1, call_.vector_grads_size);
  /// The kernels add to them in FP32.
  Tensor vector_sums_ = vector_grads_ && vector_grads_.dtype != DType::f32
                            ? context_.scratch.vector(DType::f32, vector_grads_.cols)
                            : vector_grads_;
};

}  // namespace

int32_t octavo_cross_entropy(Place* place, LossCall* call) {
  return status_of([&] {
    BackendLease lease(*place);
    const auto matrix = [&](void* data) { return Tensor::dense(data, call->dtype, call->rows, call->cols); };
    const auto floats = [&](float* data) { return Tensor::dense(data, DType::f32, 1, call->rows); };
    const CrossEntropy forward{matrix(call->logits), Tensor::dense(call->targets, DType::i32, 1, call->rows),
                               floats(call->losses), floats(call->log_sums)};
    const CrossEntropyBackward backward{
        forward.logits, forward.targets, forward.log_sums, forward.losses, {matrix(call->logits_grad)}};
    lease.backend().run(call->logits_grad == nullptr ? Op(forward) : Op(backward), lease.scratch());
  });
}

int32_t octavo_cast_weight(Place* place, WeightCall* call) {
  return status_of([&] {
    call->layout_bytes = bytes_of_layout(call->casts, call->outputs, call->inputs);
    BackendLease lease(*place);
    const Context context{lease.backend(), lease.scratch(), call->dtype, call->scaling, call->margin};
    context.produce(Cast{padded_view(call->weight, call->dtype, call->outputs, call->inputs),
                         layouts_of(call->out, call->casts, call->outputs, call->inputs)});
  });
}

int32_t octavo_run_layer(Place* place, LayerCall* call) {
  return status_of([&] {
    BackendLease lease(*place);
    call->saved_bytes = LayerPass(lease.backend(), lease.scratch(), *call).run();
  });
}

int32_t octavo_record_layer(Place* place, LayerCall* call, Backend::Work** recording) {
  return status_of([&] {
    const BackendLease lease(*place);
    *recording = new Backend::Work(lease.backend().record([&backend = lease.backend(), place = *place, call = *call] {
      Arena scratch(place.scratch, place.scratch_bytes);
      LayerPass(backend, scratch, call).run();
    }));
  });
}

int32_t octavo_replay(Place* place, const Backend::Work* recording) {
  return status_of([&] {
    const BackendLease lease(*place);
    (*recording)();
  });
}

int32_t octavo_free_recording(Backend::Work* recording) {
  return status_of([&] { delete recording; });
}

}  // namespace octavo::python
