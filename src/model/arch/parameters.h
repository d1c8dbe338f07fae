#pragma once

#include <map>

#include "core/arena.h"
#include "model/arch/config.h"

namespace octavo {

struct Parameter {
  enum class Kind : uint8_t { matrix, gain, bias };

  std::string name;
  Kind kind = Kind::matrix;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t offset = 0;     ///< within its flat buffer
  int64_t first_row = 0;  ///< where this is only a window on the parameter
  int64_t first_col = 0;
};

/// One value for every element of every parameter: the weights, their gradients, or a moment. The optimizer sees two
/// flat buffers. Their padding is zero, and stays so because its gradient is.
struct FlatParameters {
  Tensor matrices;
  Tensor vectors;  ///< gains and biases: always FP32, since they are few

  /// Absent if the buffer is.
  Tensor of(const Parameter& parameter) const;
};

/// The names, shapes and places of a model's parameters.
class ParameterLayout {
 public:
  ParameterLayout() = default;
  explicit ParameterLayout(const ModelConfig& config);

  void add(std::string name, Parameter::Kind kind, int64_t rows, int64_t cols);

  const std::vector<Parameter>& all() const { return parameters_; }
  /// Null if the model has none of that name.
  const Parameter* find(const std::string& name) const;
  const Parameter& at(const std::string& name) const;

  /// Without padding.
  int64_t count() const;

  FlatParameters allocate(Arena& arena, DType matrix_dtype) const;
  /// Absent if there are none.
  Tensor allocate_vectors(Arena& arena) const;

 private:
  std::vector<Parameter> parameters_;
  std::map<std::string, size_t> indices_;
  int64_t matrix_size_ = 0;
  int64_t vector_size_ = 0;
};

}  // namespace octavo
