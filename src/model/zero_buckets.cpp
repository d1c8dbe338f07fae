#include "model/zero_buckets.h"

#include <fmt/core.h>

namespace octavo {

ZeroBuckets::ZeroBuckets(Mesh mesh, Memory& memory, int64_t layers)
    : mesh_(std::move(mesh)), memory_(memory), buckets_(layers + 2, {.is_layer = true}) {
  buckets_.front().is_layer = buckets_.back().is_layer = false;
}

size_t ZeroBuckets::bucket_of(const Parameter& matrix) const {
  if (matrix.layer) return *matrix.layer + 1;
  return matrix.role == Parameter::Role::head ? buckets_.size() - 1 : 0;
}

bool ZeroBuckets::passes_through(const Parameter& matrix) const { return passes_weights(buckets_[bucket_of(matrix)]); }

std::string ZeroBuckets::key_of(const Parameter& matrix, bool in_turn) const {
  if (!matrix.layer || !in_turn) return matrix.name;
  return fmt::format("{} {} {} {}", *matrix.layer % 2, matrix.module, matrix.rows, matrix.cols);
}

Tensor ZeroBuckets::room_for(Use use, const Parameter& matrix, const Tensor& shard, bool in_turn) {
  Tensor& room = rooms_[{use, key_of(matrix, in_turn), shard.dtype}];
  if (!room) room = memory_[use].matrix(shard.dtype, shard.rows * shape().data, shard.cols);
  return room;
}

Tensor ZeroBuckets::gather_into(const Tensor& whole, const Parameter& matrix, const Tensor& shard) {
  std::vector<Collective>& gathers = buckets_[bucket_of(matrix)].gathers;
  const auto is_the_same = [&](const Collective& gather) { return gather.whole.data == whole.data; };
  if (std::ranges::none_of(gathers, is_the_same)) gathers.push_back({Collective::Kind::all_gather, whole, shard});
  return whole.slice_rows(0, matrix.rows);
}

Tensor ZeroBuckets::gathered(const Parameter& matrix, const Tensor& shard) {
  return gather_into(room_for(Use::cast_weights, matrix, shard, passes_through(matrix)), matrix, shard);
}

Tensor ZeroBuckets::transposed(const Parameter& matrix, const Tensor& whole) {
  const Transpose op{whole, memory_[Use::cast_weights].matrix(whole.dtype, whole.cols, whole.rows)};
  buckets_[bucket_of(matrix)].after_gathers.emplace_back([op](const Context& context) { context.run(op); });
  return op.out;
}

Layouts ZeroBuckets::cast_when_gathered(const Parameter& matrix, const Tensor& shard,
                                        const WeightCast::Request& request) {
  const Tensor whole = gather_into(room_for(Use::cast_weights, matrix, shard, true), matrix, shard);
  const std::string key = key_of(matrix, passes_through(matrix));
  if (!casts_.contains(key)) casts_[key] = WeightCast::to_fp8(memory_[Use::cast_weights], request);
  WeightCast cast = casts_[key];
  cast.out.label = request.label;
  buckets_[bucket_of(matrix)].after_gathers.emplace_back(
      [cast, whole](const Context& context) { cast.run(context.with_live_rows(nullptr), whole); });
  return cast.out;
}

Tensor ZeroBuckets::grad(const Parameter& matrix, const Tensor& held) {
  Bucket& bucket = buckets_[bucket_of(matrix)];
  const Collective sum = shape().shards(Zero::optimizer)
                             ? Collective{Collective::Kind::reduce_scatter,
                                          room_for(Use::gradients, matrix, held, passes_grads(bucket)), held}
                             : Collective{Collective::Kind::all_reduce, held};
  const auto is_the_same = [&](const Collective& other) { return other.whole.data == sum.whole.data; };
  if (std::ranges::none_of(bucket.sums, is_the_same)) bucket.sums.push_back(sum);
  return sum.whole.slice_rows(0, matrix.rows);
}

void ZeroBuckets::gather_kept_weights(const Context& context) const {
  for (const Bucket& bucket : buckets_) {
    if (passes_weights(bucket)) continue;
    mesh_.data.run(context.scratch, bucket.gathers);
    for (const auto& finish : bucket.after_gathers) finish(context);
  }
}

void ZeroBuckets::clear_grads(const Context& context) const {
  for (const Bucket& bucket : buckets_) {
    for (const Collective& sum : bucket.sums) {
      if (sum.part && !passes_grads(bucket)) context.run(Fill{sum.whole});
    }
  }
}

void ZeroBuckets::before_forward(const Context& context, size_t layer) const {
  if (!shape().shards(Zero::weights)) return;
  const Group& ranks = mesh_.data;
  if (layer == 0) ranks.start(context.scratch, buckets_[1].gathers);
  ranks.join(context.scratch);
  if (const Bucket& next = buckets_[layer + 2]; next.is_layer) ranks.start(context.scratch, next.gathers);
  for (const auto& finish : buckets_[layer + 1].after_gathers) finish(context);
}

void ZeroBuckets::start_sums(const Context& context, const Bucket& bucket) const {
  if (context.ends_step || passes_grads(bucket)) mesh_.data.start(context.scratch, bucket.sums);
}

void ZeroBuckets::before_backward(const Context& context, size_t layer) const {
  const Group& ranks = mesh_.data;
  const Bucket& own = buckets_[layer + 1];
  // The forward pass has left the last two layers' weights in place.
  const auto is_gathered_again = [&](size_t bucket) {
    return passes_weights(buckets_[bucket]) && bucket + 3 < buckets_.size();
  };
  if (passes_grads(own)) ranks.join(context.scratch);
  if (is_gathered_again(layer)) ranks.start(context.scratch, buckets_[layer].gathers);
  start_sums(context, buckets_[layer + 2]);
  if (is_gathered_again(layer + 1)) {
    for (const auto& finish : own.after_gathers) finish(context.with(context.scaling));
  }
  if (!passes_grads(own)) return;
  for (const Collective& sum : own.sums) {  // the sum takes the shard's place, so it starts from the shard
    context.run(Fill{sum.whole});
    context.run(Cast{sum.part, {sum.whole.slice_rows(ranks.rank() * sum.part.rows, sum.part.rows)}});
  }
}

void ZeroBuckets::after_backward(const Context& context) const {
  start_sums(context, buckets_[1]);
  start_sums(context, buckets_[0]);
  mesh_.data.join(context.scratch);
}

ModelBuckets::ModelBuckets(const Mesh& mesh, Memory& memory, int64_t layers) {
  all_.emplace_back(mesh, memory, layers);
  if (mesh.shape.experts > 1) all_.emplace_back(mesh.of_experts(), memory, layers);
}

void ModelBuckets::before_forward(const Context& context, size_t layer) const {
  for (const ZeroBuckets& buckets : all_) buckets.before_forward(context, layer);
}

void ModelBuckets::before_backward(const Context& context, size_t layer) const {
  for (const ZeroBuckets& buckets : all_) buckets.before_backward(context, layer);
}

void ModelBuckets::after_backward(const Context& context) const {
  for (const ZeroBuckets& buckets : all_) buckets.after_backward(context);
}

}  // namespace octavo
