#include "model/decoder.h"

#include <algorithm>

namespace octavo {
namespace {

/// Room for the gradient of the residual stream, in every layout that some layer wants.
Layouts residual_space(const Context& context, const Decoder& decoder, int64_t rows) {
  const int64_t hidden_size = decoder.tokens.table.cols;
  Quantizer quantizer;
  bool transposed = false;
  for (const TransformerLayer& layer : decoder.layers) {
    for (const Linear* linear : {&layer.mixer.last_linear(), &layer.feed_forward.last_linear()}) {
      if (linear->fp8()) quantizer = linear->grad_quantizer;
      transposed = transposed || linear->weight_grad;
    }
  }
  Layouts space = decoder.sequence_parallel == 1
                      ? quantizer.place(context.scratch, rows, hidden_size, {true, transposed})
                      : Layouts{};
  space.plain = context.temporary(rows / decoder.sequence_parallel, hidden_size);
  return space;
}

Sequences sequences_of(const DecoderInput& input, size_t layer) {
  return {input.positions,
          input.documents,
          input.caches.empty() ? PagedCache{} : input.caches[layer].cache,
          input.caches.empty() ? PagedRows{} : input.paged[input.caches[layer].group],
          {input.dropout.share, input.dropout.key, static_cast<uint32_t>(layer)},
          input.caches.empty() ? Tensor{} : input.caches[layer].state_slots,
          input.recurrent};
}

void embed(const Context& context, const Decoder& decoder, const DecoderInput& input, const Tensor& x) {
  const Arena::Scope scope(context.scratch);
  const Tensor found = context.sequence_parallel != nullptr ? context.temporary(input.tokens.cols, x.cols) : x;
  // Ranks that split the table sum what they find, so only one adds the states.
  const bool adds_states =
      input.states.table && (context.tensor_parallel == nullptr || context.tensor_parallel->rank() == 0);
  context.produce(Gather{decoder.tokens.table,
                         input.tokens,
                         adds_states ? input.states.table : decoder.positions.table,
                         adds_states ? input.states.rows : input.learned_positions,
                         {found},
                         nullptr,
                         decoder.embedding_factor});
  if (context.sequence_parallel != nullptr)
    context.sequence_parallel->run(context.scratch, {Collective::Kind::reduce_scatter, found, x});
  if (context.tensor_parallel != nullptr) sum_own_rows(context, x);
}

/// From the tokens to the last layer's input.
void run_early_layers(const Context& context, const Decoder& decoder, const DecoderInput& input,
                      std::span<const TransformerLayer::Saved> saved) {
  embed(context, decoder, input, saved.front().x);
  for (size_t i = 0; i < saved.size(); ++i) {
    if (decoder.hooks != nullptr) decoder.hooks->before_forward(context, i);
    if (i + 1 < saved.size()) decoder.layers[i].forward(context, saved[i], sequences_of(input, i), saved[i + 1].x);
  }
}

}  // namespace

Decoder::Activations Decoder::plan(Arena& arena, DType dtype, int64_t rows, RecomputePlan recompute, bool whole_rows,
                                   const KeptInputs& kept_inputs) const {
  const Recompute kind = recompute.kind;
  const int64_t hidden_size = tokens.table.cols;
  const Room room{arena, dtype, rows, kind != Recompute::no_backward};
  const auto new_stream = [&] {
    return arena.matrix(dtype, whole_rows ? rows : rows / sequence_parallel, hidden_size);
  };
  std::vector<Tensor> streams{new_stream()};  // each layer's input, and then the last one's output
  for (size_t i = 0; i < layers.size(); ++i)
    streams.push_back(kind == Recompute::no_backward ? streams[0] : new_stream());
  for (size_t i = 0; i < kept_inputs.layers.size(); ++i)
    streams.at(kept_inputs.layers[i]) = kept_inputs.places[i].slice_rows(0, streams.front().rows);

  Activations activations{.recompute = recompute,
                          .layers = std::vector<TransformerLayer::Saved>(layers.size()),
                          .final_norm = LayerNorm::plan(room, streams.back()),
                          .hidden = room.matrix(hidden_size),
                          .hidden_grad = room.for_backward ? room.matrix(hidden_size) : Tensor{}};
  const auto place = [&](size_t i, bool kept) {
    TransformerLayer::Saved& saved = activations.layers[i];
    const bool keeps_mlp = recompute.of(i) == Recompute::none;
    if (kept == (keeps_mlp || recompute.of(i) == Recompute::mlp)) saved = layers[i].plan(room, streams[i]);
    if (kept == keeps_mlp) saved.feed_forward = layers[i].feed_forward.plan(room, saved.middle);
  };
  for (size_t i = 0; i < layers.size(); ++i) place(i, true);
  const int64_t start = arena.used();
  int64_t end = start;
  for (size_t i = 0; i < layers.size(); ++i) {
    arena.rewind(start);  // what is not kept lies in the same place for every layer
    place(i, false);
    end = std::max(end, arena.used());
  }
  arena.rewind(end);
  return activations;
}

void Decoder::forward(const Context& context, const DecoderInput& input, const Activations& activations) const {
  run_early_layers(context, *this, input, activations.layers);
  layers.back().forward(context, activations.layers.back(), sequences_of(input, layers.size() - 1),
                        activations.final_norm.x);
  final_norm.forward(context, activations.final_norm, {.plain = activations.hidden});
}

void Decoder::mix(const Context& context, const DecoderInput& input, const Activations& activations) const {
  run_early_layers(context, *this, input, activations.layers);
  layers.back().mix(context, activations.layers.back(), sequences_of(input, layers.size() - 1));
}

void Decoder::predict(const Context& context, const Activations& activations, const Tensor& rows, const Tensor& logits,
                      const Tensor& last_states) const {
  const Arena::Scope scope(context.scratch);
  const Room room{context.scratch, context.dtype, rows.cols, false};
  const Tensor stream = last_states ? last_states : room.matrix(tokens.table.cols);
  layers.back().finish(context, activations.layers.back(), rows, stream);
  const LayerNormLinear normed_head{final_norm, head.linear};
  fill_by_shares(context, logits,
                 [&](const Tensor& own) { normed_head.forward(context, normed_head.plan(room, stream), own); });
  if (head.cap > 0) context.run(SoftCap{logits, head.cap});
}

void Decoder::backward(const Context& context, const DecoderInput& input, const Activations& activations) const {
  const Arena::Scope scope(context.scratch);
  const Layouts space = residual_space(context, *this, input.tokens.cols);
  final_norm.backward(context, activations.final_norm, activations.hidden_grad,
                      {layers.back().output_grad(context, space, input.dropout)});
  for (size_t i = layers.size(); i-- > 0;) {
    const Sequences sequences = sequences_of(input, i);
    if (hooks != nullptr) hooks->before_backward(context, i);
    // What the last layer of its kind computed is still in place.
    const Recompute kind = i + 1 < layers.size() ? activations.recompute.of(i + 1) : Recompute::none;
    const Context again = context.with(Scaling::frozen);
    if (kind == Recompute::layer) layers[i].forward(again, activations.layers[i], sequences, {});
    if (kind == Recompute::mlp)
      layers[i].feed_forward.forward(again, activations.layers[i].feed_forward, Tensor{}, Tensor{});
    const Layouts x_grad =
        i > 0 ? layers[i - 1].output_grad(context, space, input.dropout) : Layouts{.plain = space.plain};
    layers[i].backward(context, activations.layers[i], sequences, space, x_grad);
  }
  const Tensor grad = tokens.grad ? gather_rows(context, space.plain) : Tensor{};
  if (tokens.grad) context.run(ScatterAdd{grad, input.tokens, input.by_token, tokens.grad, embedding_factor});
  if (positions.grad)
    context.run(ScatterAdd{grad, input.learned_positions, input.by_position, positions.grad, embedding_factor});
  if (input.states.take_grad) input.states.take_grad(space.plain);
  if (hooks != nullptr) hooks->after_backward(context);
}

}  // namespace octavo
