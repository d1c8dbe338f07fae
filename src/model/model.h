#pragma once

#include "model/decoder.h"
#include "model/frozen_weights.h"
#include "model/lora_layout.h"
#include "model/memory.h"
#include "model/numerics.h"
#include "model/rotary.h"
#include "model/split_layers.h"
#include "model/zero_buckets.h"
#include "quant/scale_table.h"

namespace octavo {

/// Room for adapters that the rows of one batch choose among.
struct AdapterSlots {
  int64_t count = 0;
  int64_t rank = 0;  ///< the highest
};

struct ModelOptions {
  ModelConfig config;
  Numerics numerics;
  int64_t positions = 0;  ///< the longest sequence that it will see
  bool training = false;
  std::optional<LoraSettings> lora;  ///< kept apart from the weights
  bool one_layout = false;           ///< of each FP8 weight, which the backward pass then transposes
  double temperature = 1;            ///< divides the logits
  const Mesh* mesh = &Mesh::alone();
  bool tracks_scores = false;  ///< see `score_peaks`
  AdapterSlots adapter_slots;
  double balance_loss = 0;  ///< the weight of the routers' mean auxiliary loss in each backward pass
};

/// Places a model's weights, gradients and scales in memory, and wires a Decoder to them.
class Model {
 public:
  Model(const ModelOptions& options, Memory& memory);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelConfig& config() const { return options_.config; }
  const Numerics& numerics() const { return options_.numerics; }
  const Mesh& mesh() const { return *options_.mesh; }
  const Placement& placement() const { return placement_; }
  /// Of the model itself, without adapters.
  const ParameterLayout& layout() const { return layout_; }
  const std::optional<LoraLayout>& lora() const { return lora_; }
  /// This rank's share of each, by the name of its weight.
  const std::map<std::string, AdapterBank>& adapter_banks() const { return adapter_banks_; }
  const ScaleTable& scales() const { return scales_; }
  /// Of the tensors that are cast to FP8, by their labels.
  const std::vector<std::string>& cast_names() const { return cast_names_; }
  const Decoder& decoder() const { return decoder_; }

  /// What training changes: all the parameters, or the adapters alone.
  const ParameterLayout& trained_layout() const { return lora_ ? lora_->parameters() : layout_; }
  /// This rank's part of that, which is how the next two are laid out.
  const ParameterLayout& held_layout() const { return lora_ ? lora_->parameters() : held_; }
  const FlatParameters& weights() const { return weights_; }
  const FlatParameters& grads() const { return grads_; }

  /// Each query head's largest attention score since the gradients were cleared, as far as this rank has seen. Absent
  /// unless it was asked for, and for a layer that bounds its scores by a norm or a cap.
  Tensor score_peaks(size_t layer) const;
  /// Those of all layers.
  const Tensor& score_peaks() const { return score_peaks_; }

  /// FP32 [mixtures, experts]: how often each was chosen in this rank's backward passes, since they were last cleared.
  /// Absent in a dense model, and outside training.
  const Tensor& expert_loads() const { return expert_loads_; }

  /// The ranks that together hold each trained matrix once, but for experts that ranks share out.
  const Group& holders() const;
  /// Whether every rank has every trained parameter whole.
  bool has_all_it_trains() const { return holders().size() == 1 && (lora_ || mesh().shape.experts == 1); }
  /// The parts of the trained matrices' flat buffer, as (first, count), that are experts which ranks share out, or else
  /// those that are not.
  std::vector<std::pair<int64_t, int64_t>> matrix_runs(bool of_split_experts) const;

  Context context(Backend& backend, Scaling scaling) const;
  /// For a training step, and for validation between steps, under the model's recipe.
  Context step_context(Backend& backend) const;
  Context validation_context(Backend& backend) const;

  /// On dry memory: enters in the plan what setting and casting the weights need.
  void plan(Backend& backend) const;
  /// Uploads the constants and fresh scales. Call it once the memory is real.
  void start(Backend& backend) const;

  /// Sets the parameters of `layout`, one at a time. `source` is asked for the windows that this rank holds.
  void set_weights(Backend& backend, const ParameterSource& source, const CodeSource& codes = {}) const;
  /// With `skews_routing`, routers favour their first experts.
  void randomize(Backend& backend, uint64_t seed, bool skews_routing = false) const;
  /// Gives any adapters their first values.
  void start_adapters(Backend& backend, uint64_t seed) const;

  /// Makes the copies of the weights that the layers read. Call it whenever the weights change.
  void cast_weights(const Context& context) const;
  /// Gives every rank each tensor's largest amax, in one collective. Scales that differed must then be fitted again.
  void share_amaxes(const Context& context) const;
  /// After a step's last backward pass: sums over the ranks the small gradients, which that has left.
  void finish_grads(const Context& context) const;
  void clear_grads(const Context& context) const;
  /// A trained parameter in its stored type. Shards and experts are gathered in scratch space; split layers are not.
  Tensor whole_weight(Arena& scratch, const Parameter& parameter) const;

 private:
  class Builder;

  bool uses(RecipeKind recipe) const { return numerics().recipe.kind == recipe; }

  ModelOptions options_;
  Memory& memory_;
  ParameterLayout layout_;
  Placement placement_;
  ParameterLayout held_;
  ModelBuckets zero_buckets_;
  std::optional<LoraLayout> lora_;
  std::optional<FrozenWeights> frozen_;  ///< unless all the parameters are trained
  FlatParameters weights_;
  FlatParameters grads_;
  FlatParameters cast_vectors_;   ///< gains and biases in the type of the activations
  FlatParameters cast_adapters_;  ///< likewise
  Tensor score_peaks_;            ///< [layers, the most query heads]
  Tensor expert_loads_;
  ScaleTable scales_;
  std::vector<std::string> cast_names_;
  std::vector<std::pair<Rotary, RotaryTables>> rotary_tables_;
  std::vector<std::pair<Tensor, WeightCast>> casts_;
  std::vector<Lora> adapters_;
  std::map<std::string, AdapterBank> adapter_banks_;
  std::vector<SplitBias> split_biases_;
  Decoder decoder_;
};

}  // namespace octavo
