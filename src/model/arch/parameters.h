#pragma once

#include <map>

#include "core/arena.h"
#include "model/arch/family.h"

namespace octavo {

/// A tensor of a Hugging Face file, and the part of one of our parameters that it is.
struct StoredWeight {
  std::string name;
  std::string parameter;
  int64_t first = 0;        ///< of the parameter's outputs, where several stored tensors fuse into one
  int64_t count = 0;        ///< 0 for all
  bool transposed = false;  ///< stored as [inputs, outputs]
  int64_t stacked = 0;      ///< if not 0, stored as [so many experts, outputs, inputs]
  int64_t interleaved = 0;  ///< likewise, as [outputs, inputs × experts] with the expert last: PEFT's B of a stack
};

/// All that sharding, ZeRO, LoRA, loading and export need to know of a parameter. Its name is only a key.
struct Parameter {
  enum class Role : uint8_t {
    table,   ///< of embeddings
    linear,  ///< a matrix inside a layer
    head,
    adapter,
    gain,
    bias,
  };

  std::string name;
  Role role = Role::linear;
  int64_t rows = 0;
  int64_t cols = 0;
  std::optional<size_t> layer;
  std::string_view module;  ///< which is the same in every layer
  SplitAxis split = SplitAxis::none;
  std::vector<int64_t> fused;       ///< the rows of each matrix that it joins
  std::vector<StoredWeight> parts;  ///< in the order of its outputs
  float initial_mean = 0;
  MixturePart in_mixture = MixturePart::none;
  int64_t experts = 0;  ///< if not 0, it is a stack of so many matrices
  bool stays_plain = false;
  std::optional<LooseWeight> loose;

  int64_t offset = 0;     ///< within its flat buffer
  int64_t first_row = 0;  ///< where this is only a window on the parameter
  int64_t first_col = 0;

  bool is_matrix() const { return role != Role::gain && role != Role::bias; }
  /// Whether a layer's matrix may be cast to FP8.
  bool takes_fp8() const { return !stays_plain && in_mixture != MixturePart::router; }
};

/// One value for every element of every parameter: the weights, their gradients, or a moment. The optimizer sees two
/// flat buffers. Their padding is zero, and stays so because its gradient is.
struct FlatParameters {
  Tensor matrices;
  Tensor vectors;              ///< gains and biases: always FP32, since they are few
  std::optional<int64_t> gap;  ///< where the layers' linear matrices are left out: the elements that they would take

  bool leaves_out(const Parameter& parameter) const { return gap && parameter.role == Parameter::Role::linear; }
  /// Absent if the buffer is, or if it is left out.
  Tensor of(const Parameter& parameter) const;
};

/// The names, shapes and places of a model's parameters.
class ParameterLayout {
 public:
  ParameterLayout() = default;
  explicit ParameterLayout(const ModelConfig& config);

  /// Gives it its offset.
  void add(Parameter parameter);

  const std::vector<Parameter>& all() const { return parameters_; }
  /// The parts of all that a config declares, in the order of its family's names.
  const std::vector<StoredWeight>& stored() const { return stored_; }
  bool has(const std::string& name) const { return indices_.contains(name); }
  /// Fails if there is none of that name.
  const Parameter& at(const std::string& name) const;

  /// Without padding.
  int64_t count() const;

  /// Where the layers' linear matrices lie in the flat buffer: after the tables, and before the head.
  int64_t first_linear() const { return first_linear_; }
  int64_t linear_size() const { return linear_size_; }

  FlatParameters allocate(Arena& arena, DType matrix_dtype, bool has_gap = false) const;
  /// Absent if there are none.
  Tensor allocate_vectors(Arena& arena) const;

 private:
  std::vector<Parameter> parameters_;
  std::vector<StoredWeight> stored_;
  std::map<std::string, size_t> indices_;
  int64_t matrix_size_ = 0;
  int64_t vector_size_ = 0;
  int64_t first_linear_ = 0;
  int64_t linear_size_ = 0;
};

}  // namespace octavo
