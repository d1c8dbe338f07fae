#pragma once

#include <map>

#include "model/arch/parameters.h"
#include "model/decoder.h"
#include "model/memory.h"
#include "model/weight_cast.h"

namespace octavo {

/// Moves weights and gradients among the data-parallel ranks, a layer at a time and beside the pass.
///
/// A `matrix` has the shape that this rank's layer sees, and a `shard` is the rows of it that this rank stores. What is
/// whole only while its layer runs lies in one of two buffers, which the layers take in turn.
class ZeroBuckets final : public LayerHooks {
 public:
  /// Keeps a reference to `memory`.
  ZeroBuckets(Mesh mesh, Memory& memory, int64_t layers);

  /// Whether it is gathered for each pass, and not once a step.
  bool passes_through(const Parameter& matrix) const;

  /// Where the layer finds all the shards.
  Tensor gathered(const Parameter& matrix, const Tensor& shard);
  /// Keeps the transposed layout of what `gathered` gave.
  Tensor transposed(const Parameter& matrix, const Tensor& whole);
  /// For scales by block, which may cross the shards.
  Layouts cast_when_gathered(const Parameter& matrix, const Tensor& shard, const WeightCast::Request& request);
  /// Where the layer adds to the gradient whose sum over the ranks `held` is to get.
  Tensor grad(const Parameter& matrix, const Tensor& held);

  /// Once the shards are cast.
  void gather_kept_weights(const Context& context) const;
  /// Those that are not the optimizer's to clear.
  void clear_grads(const Context& context) const;

  void before_forward(const Context& context, size_t layer) const override;
  void before_backward(const Context& context, size_t layer) const override;
  void after_backward(const Context& context) const override;

 private:
  /// What travels together: the tables, a layer, or the head.
  struct Bucket {
    bool is_layer = false;
    std::vector<Collective> gathers;
    std::vector<std::function<void(const Context&)>> after_gathers;
    std::vector<Collective> sums;
  };

  size_t bucket_of(const Parameter& matrix) const;
  bool passes_weights(const Bucket& bucket) const { return bucket.is_layer && shape().shards(Zero::weights); }
  bool passes_grads(const Bucket& bucket) const { return bucket.is_layer && shape().shards(Zero::gradients); }
  const MeshShape& shape() const { return mesh_.shape; }
  std::string key_of(const Parameter& matrix, bool in_turn) const;
  Tensor room_for(Use use, const Parameter& matrix, const Tensor& shard, bool in_turn);
  Tensor gather_into(const Tensor& whole, const Parameter& matrix, const Tensor& shard);
  void start_sums(const Context& context, const Bucket& bucket) const;

  Mesh mesh_;
  Memory& memory_;
  std::vector<Bucket> buckets_;
  std::map<std::tuple<Use, std::string, DType>, Tensor> rooms_;
  std::map<std::string, WeightCast> casts_;
};

/// All of a model's buckets. Under expert parallelism the experts' travel among fewer ranks than the rest.
class ModelBuckets final : public LayerHooks {
 public:
  ModelBuckets(const Mesh& mesh, Memory& memory, int64_t layers);

  ZeroBuckets& of(const Parameter& matrix) { return matrix.experts > 0 ? all_.back() : all_.front(); }
  const std::vector<ZeroBuckets>& all() const { return all_; }

  void before_forward(const Context& context, size_t layer) const override;
  void before_backward(const Context& context, size_t layer) const override;
  void after_backward(const Context& context) const override;

 private:
  std::vector<ZeroBuckets> all_;
};

}  // namespace octavo
