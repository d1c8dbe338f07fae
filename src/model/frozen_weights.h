#pragma once

#include <functional>

#include "model/arch/parameters.h"
#include "model/weight_cast.h"

namespace octavo {

/// Writes one parameter's values to a view of its shape.
using ParameterSource = std::function<void(const Parameter& parameter, const Tensor& to)>;
/// Writes a matrix's FP8 codes and scales as they were stored, and returns true, if they suit these layouts.
using CodeSource = std::function<bool(const Parameter& matrix, const Layouts& to)>;

/// Weights that are not trained. Each is held only in the forms that some layer reads: one that is read in FP8 alone
/// passes through scratch memory as it is set.
class FrozenWeights {
 public:
  /// Keeps references to `layout` and `arena`.
  FrozenWeights(const ParameterLayout& layout, DType dtype, Arena& arena);

  /// The gains and biases, laid out as in FlatParameters.
  const Tensor& vectors() const { return vectors_; }

  /// The matrix in `dtype`, which is then kept.
  Tensor plain(const Parameter& matrix);
  Layouts fp8(const Parameter& matrix, WeightCast::Request request, bool blocks);

  void set(const Context& context, const ParameterSource& source, const CodeSource& codes) const;

 private:
  const ParameterLayout& layout_;
  DType dtype_;
  Arena& arena_;
  Tensor vectors_;
  std::map<std::string, Tensor> plain_;
  std::map<std::string, WeightCast> casts_;
};

}  // namespace octavo
