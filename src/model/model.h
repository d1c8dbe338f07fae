#pragma once

#include "model/decoder.h"
#include "model/memory.h"
#include "model/numerics.h"
#include "model/parameters.h"
#include "quant/scale_table.h"

namespace octavo {

struct ModelOptions {
  ModelConfig config;
  Numerics numerics;
  int64_t positions = 0;  ///< the longest sequence that it will see
  bool training = false;
};

/// Places a model's weights, gradients and scales in memory, and wires a Decoder to them.
class Model {
 public:
  Model(const ModelOptions& options, Memory& memory);

  const ModelConfig& config() const { return options_.config; }
  const Numerics& numerics() const { return options_.numerics; }
  const ParameterLayout& layout() const { return layout_; }
  const FlatParameters& weights() const { return weights_; }
  const FlatParameters& grads() const { return grads_; }
  const ScaleTable& scales() const { return scales_; }
  const Decoder& decoder() const { return decoder_; }

  Context context(Backend& backend, Scaling scaling) const;
  /// For a training step, and for validation between steps, under the model's recipe.
  Context step_context(Backend& backend) const;
  Context validation_context(Backend& backend) const;

  /// Uploads the constants and fresh scales. Call it once the memory is real.
  void start(Backend& backend) const;

  void randomize(Backend& backend, uint64_t seed) const;

  /// Makes the copies of the weights that the layers read. Call it whenever the weights change.
  void cast_weights(const Context& context) const;

 private:
  /// Absent if the model has no such parameter.
  Tensor find(const FlatParameters& values, const std::string& name) const;
  Linear wire_linear(const std::string& name, const std::string& weight, bool fp8);
  LayerNorm wire_norm(const std::string& name) const;
  bool has_delayed_scales() const { return numerics().recipe.kind == RecipeKind::delayed; }
  TransformerLayer wire_layer(int64_t index);

  ModelOptions options_;
  Memory& memory_;
  ParameterLayout layout_;
  FlatParameters weights_;
  FlatParameters grads_;
  FlatParameters cast_vectors_;  ///< gains and biases in the type of the activations
  ScaleTable scales_;
  Tensor rotary_table_;
  std::vector<Cast> casts_;
  Decoder decoder_;
};

}  // namespace octavo
