#pragma once

#include <span>
#include <vector>

#include "nn/loss_head.h"
#include "nn/state_readers.h"
#include "nn/transformer_layer.h"

namespace octavo {

/// What the backward pass computes again of a layer, so that the forward pass need not keep it.
enum class Recompute : uint8_t {
  none,
  mlp,
  layer,        ///< all but its input
  no_backward,  ///< nothing is kept, since no backward pass follows
};

/// It applies to the first so many layers.
struct RecomputePlan {
  Recompute kind = Recompute::none;
  int64_t layers = INT64_MAX;

  Recompute of(size_t layer) const { return static_cast<int64_t>(layer) < layers ? kind : Recompute::none; }
};

/// A layer's part of a KV cache. The layers of one group have their pages under the same numbers.
struct CachedLayer {
  PagedCache cache;
  size_t group = 0;
  Tensor state_slots;  ///< in place of those, in a recurrent layer
};

/// What a draft head adds to its embeddings.
struct AddedStates {
  Tensor table;                                  ///< that its StateReaders have written
  Tensor rows;                                   ///< int32: each token's row there, or −1
  std::function<void(const Tensor&)> take_grad;  ///< backward only: gets the gradient of the embeddings
};

/// Where the inputs of some layers are to lie, so that a draft head can read them after the pass.
struct KeptInputs {
  KeptInputs() = default;
  KeptInputs(const Room& room, int64_t hidden_size, std::vector<size_t> of_layers) : layers(std::move(of_layers)) {
    while (places.size() < layers.size()) places.push_back(room.matrix(hidden_size));
  }

  std::vector<size_t> layers;
  std::vector<Tensor> places;
};

/// One micro-batch as the decoder reads it. Each tensor is int32 [1, rows].
struct DecoderInput {
  Tensor tokens;  ///< within this rank's share of the table, and negative outside it
  Positions positions;
  Tensor learned_positions;  ///< likewise
  Documents documents;
  Tensor by_token;                      ///< backward only: the rows sorted by token
  Tensor by_position;                   ///< backward with learned positions only
  std::span<const CachedLayer> caches;  ///< each layer's, in place of `documents`
  std::span<const PagedRows> paged;     ///< for each group of layers
  Mask dropout;                         ///< of what each attention and MLP adds to the stream
  AddedStates states;
  RecurrentRows recurrent;  ///< with `caches`
};

struct Embedding {
  Tensor table;
  Tensor grad;  ///< absent if the table is frozen
};

/// Called as a pass goes through the layers.
class LayerHooks {
 public:
  virtual ~LayerHooks() = default;
  /// For every layer in turn.
  virtual void before_forward(const Context& context, size_t layer) const = 0;
  /// Likewise, from the last, after a whole forward pass.
  virtual void before_backward(const Context& context, size_t layer) const = 0;
  virtual void after_backward(const Context& context) const = 0;
};

/// The one model: embeddings, layers, a norm and the head. Like its layers, it is only views.
struct Decoder {
  Embedding tokens;
  Embedding positions;  ///< absent with rotary positions
  float embedding_factor = 1;
  StateReaders states;  ///< of a draft head alone
  std::vector<TransformerLayer> layers;
  LayerNorm final_norm;
  LossHead head;
  const LayerHooks* hooks = nullptr;
  int64_t sequence_parallel = 1;  ///< how many the Context has

  struct Activations {
    RecomputePlan recompute;
    std::vector<TransformerLayer::Saved> layers;
    LayerNorm::Saved final_norm;
    Tensor hidden;       ///< the final norm's output, which the head reads
    Tensor hidden_grad;  ///< which the head adds to; absent with Recompute::no_backward
  };

  /// `whole_rows` is as in the Context.
  Activations plan(Arena& arena, DType dtype, int64_t rows, RecomputePlan recompute, bool whole_rows = false,
                   const KeptInputs& kept_inputs = {}) const;

  /// From the tokens to `activations.hidden`.
  void forward(const Context& context, const DecoderInput& input, const Activations& activations) const;

  /// The part of that which every row needs, because later rows attend to it: through the last layer's `mix`.
  void mix(const Context& context, const DecoderInput& input, const Activations& activations) const;
  /// After `mix`: the logits of the rows with these ids. `last_states`, if given, gets the last layer's output.
  void predict(const Context& context, const Activations& activations, const Tensor& rows, const Tensor& logits,
               const Tensor& last_states = {}) const;

  /// From `activations.hidden_grad` to the gradients of the parameters, which it adds to.
  void backward(const Context& context, const DecoderInput& input, const Activations& activations) const;
};

}  // namespace octavo
