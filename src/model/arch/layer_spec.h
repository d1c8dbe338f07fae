#pragma once

// What a transformer layer is made of. Each sublayer declares its modules, and all else follows from those.

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "model/arch/rope_spec.h"
#include "nn/query_key_transform.h"

namespace octavo {

/// The axis of a matrix that tensor-parallel ranks divide.
enum class SplitAxis : uint8_t {
  none,
  outputs,  ///< column-parallel: each rank computes a share of every fused part
  inputs,   ///< row-parallel: each rank gives a partial sum of all outputs
};

/// What a module is to a mixture of experts.
enum class MixturePart : uint8_t { none, router, choice_bias, experts, shared_expert };

/// Of a weight that is neither a norm's nor a linear layer's. It is held in FP32, as a bias is.
struct LooseWeight {
  std::vector<int64_t> stored_shape;
  float initial_mean = 0;
  float initial_deviation = 0;
};

/// A norm, a linear layer, a router's bias or a loose weight. It has a weight, and perhaps a bias.
struct ModuleSpec {
  std::string_view name;
  int64_t inputs = 0;            ///< 0 for a norm
  std::vector<int64_t> outputs;  ///< of each of the matrices that it fuses
  bool bias = false;
  SplitAxis split = SplitAxis::none;
  bool zero_centred = false;  ///< see NormSpec
  MixturePart in_mixture = MixturePart::none;
  int64_t copies = 1;                   ///< one for each expert, which are stacked
  int64_t active_copies = 1;            ///< that a token goes through
  bool stays_plain = false;             ///< never in FP8
  std::vector<int64_t> stored_outputs;  ///< of each stored matrix, where one of those holds several of `outputs`
  std::optional<LooseWeight> loose;

  bool is_linear() const { return inputs > 0; }
  int64_t all_outputs() const;
};

struct NormSpec {
  NormKind kind = NormKind::rms;
  double epsilon = 1e-5;
  bool zero_centred = false;  ///< its gain is stored less 1

  ModuleSpec module(std::string_view name, int64_t size) const {
    return {name, 0, {size}, kind == NormKind::layer, SplitAxis::none, zero_centred};
  }
};

/// Causal attention, with grouped queries (GQA) where there are fewer key heads.
struct AttentionSpec {
  Heads heads;
  std::optional<RopeSpec> rope = RopeSpec{};
  int64_t window = 0;  ///< the keys that a query sees; 0 for all
  QkNorm qk_norm = QkNorm::none;
  bool qkv_bias = false;
  bool out_bias = false;
  std::optional<double> scale;  ///< on the scores, in place of 1 / √(head size); it needs RoPE on whole heads
  double cap = 0;               ///< a soft cap on the scores
  bool has_gate = false;        ///< on its output; each query head is followed by its gate

  std::vector<ModuleSpec> modules(const NormSpec& norm, int64_t hidden_size) const;
  /// What keeps so many tensor-parallel ranks from dividing it, if anything does.
  std::string why_not_split(int64_t ranks) const;
};

/// A gated delta-net.
struct DeltaNetSpec {
  DeltaShape shape;

  std::vector<ModuleSpec> modules(const NormSpec& norm, int64_t hidden_size) const;
  std::string why_not_split(int64_t ranks) const;
};

struct MlpSpec {
  int64_t intermediate_size = 0;
  ActivationKind activation = ActivationKind::swiglu;
  bool bias = false;

  std::vector<ModuleSpec> modules(const NormSpec& norm, int64_t hidden_size) const;
  std::string why_not_split(int64_t ranks) const;
};

/// A mixture of experts (MoE).
struct MixtureSpec {
  RouterRule router;
  MlpSpec expert;  ///< gated, and without a bias
  bool has_choice_bias = false;
  int64_t shared_experts = 0;     ///< that every token goes through, as one MLP of so many times the size
  int64_t gated_shared_size = 0;  ///< if not 0, that MLP has this size instead, and a gate on its output

  std::vector<ModuleSpec> modules(const NormSpec& norm, int64_t hidden_size) const;
  static std::string why_not_split(int64_t ranks) { return ranks > 1 ? "its experts, which cannot be split yet" : ""; }
};

/// Where a layer's norms stand: on each sublayer's input, on its output, or on both.
enum class NormPlacement : uint8_t { pre, post, both };

struct LayerSpec {
  NormSpec norm;
  std::variant<AttentionSpec, DeltaNetSpec> mixer;
  std::variant<MlpSpec, MixtureSpec> feed_forward;
  NormPlacement placement = NormPlacement::pre;

  bool has_pre_norms() const { return placement != NormPlacement::post; }
  bool has_post_norms() const { return placement != NormPlacement::pre; }

  /// In the order in which they run.
  std::vector<ModuleSpec> modules(int64_t hidden_size) const;
  std::string why_not_split(int64_t ranks) const;

  /// Null in a layer of attention.
  const DeltaNetSpec* delta_net() const { return std::get_if<DeltaNetSpec>(&mixer); }
  /// Only of such a layer.
  const AttentionSpec& attention() const { return std::get<AttentionSpec>(mixer); }
  AttentionSpec& attention() { return std::get<AttentionSpec>(mixer); }
  /// Null in a dense layer.
  const MixtureSpec* mixture() const { return std::get_if<MixtureSpec>(&feed_forward); }
  /// In a mixture, one expert.
  const MlpSpec& mlp() const { return mixture() != nullptr ? mixture()->expert : std::get<MlpSpec>(feed_forward); }
};

}  // namespace octavo
