#pragma once

#include "model/arch/parameters.h"
#include "parallel/mesh.h"

namespace octavo {

/// A rectangle of a parameter, and the row at which its holder has it.
struct Window {
  Parameter part;
  int64_t held_row = 0;

  Tensor in_whole(const Tensor& whole) const {
    return whole.slice_rows(part.first_row, part.rows).slice_cols(part.first_col, part.cols);
  }
  Tensor in_held(const Tensor& held) const { return held.slice_rows(held_row, part.rows); }
};

/// Which part of each parameter a rank has. Tensor-parallel ranks split a matrix by heads, MLP units or ids, and
/// expert-parallel ones a stack by its experts. Under ZeRO the ranks that have the same part then shard its rows.
/// Vectors and adapters are whole on every rank.
class Placement {
 public:
  /// Frozen weights are sharded only where they are gathered in turn.
  Placement(const ModelConfig& config, const MeshShape& shape, bool frozen);

  /// Refuses a shape that does not divide the model, and names those that would.
  static void check(const ModelConfig& config, const MeshShape& shape);
  /// Empty if so many ranks can split the layers.
  static std::string why_not_split(const ModelConfig& config, int64_t ranks);
  /// Whether so many ranks can share out the experts.
  static bool divides_experts(const ModelConfig& config, int64_t ranks);

  const MeshShape& shape() const { return shape_; }
  Heads own_heads(const Heads& all) const { return {all.queries / shape_.tensor, all.keys / shape_.tensor, all.size}; }

  /// The ranges of a linear layer's outputs, or a table's ids, that a rank computes.
  std::vector<std::pair<int64_t, int64_t>> outputs_of(const Parameter& matrix, int64_t tensor_rank) const;
  /// Whether each rank takes a share of its inputs, and so gives only a part of every output's sum.
  bool splits_inputs(const Parameter& matrix) const { return shape_.tensor > 1 && matrix.split == SplitAxis::inputs; }
  bool splits_outputs(const Parameter& matrix) const { return shape_.tensor > 1 && matrix.split == SplitAxis::outputs; }
  bool splits_experts(const Parameter& matrix) const { return shape_.experts > 1 && matrix.experts > 0; }
  bool is_sharded(const Parameter& parameter) const;
  /// Whether the rank at `other` is one of those that, with the one at `seat`, hold it once between them.
  bool holds_with(const Parameter& parameter, Seat seat, Seat other) const;

  /// With the shape that a rank's layer sees.
  Parameter split(Parameter whole, int64_t tensor_rank) const;
  /// What a rank stores. All shards of a matrix have equally many rows, and those past its end are zero.
  ParameterLayout held(const ParameterLayout& whole, int64_t tensor_rank) const;
  std::vector<Window> windows(const Parameter& whole, Seat seat) const;

 private:
  /// The neighbouring data-parallel ranks that have other parts of it, before any sharding.
  int64_t sharers_of(const Parameter& matrix) const { return splits_experts(matrix) ? shape_.experts : 1; }
  int64_t held_rows_of(const Parameter& own) const;

  MeshShape shape_;
  bool frozen_;
};

}  // namespace octavo
