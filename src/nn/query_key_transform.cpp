#include "nn/query_key_transform.h"

namespace octavo {
namespace {

/// The queries, or the keys.
struct HeadGroup {
  size_t index;
  int64_t first_col;
  Rotation rotation;
  const LayerNorm& norm;
  bool norms_each_head;

  Tensor in(const Tensor& qkv) const { return qkv.slice_cols(first_col, rotation.cols()); }
};

std::array<HeadGroup, 2> groups_of(const QueryKeyTransform& transform, const Rotation& both) {
  const Heads& heads = transform.heads;
  const Tensor& query_table = transform.rope.query_table ? transform.rope.query_table : both.table;
  const bool each = transform.norm == QkNorm::before_rope;
  return {{{0, 0, {query_table, both.positions, heads.queries, both.unturned}, transform.query_norm, each},
           {1, heads.query_cols(), {both.table, both.positions, heads.keys, both.unturned}, transform.key_norm, each}}};
}

/// With the heads of all the ranks that split the layer. It may take scratch space.
Tensor with_all_heads(const Context& context, const Tensor& own) {
  if (context.tensor_ranks() == nullptr) return own;
  const Tensor all = context.temporary(own.rows, own.cols * context.tensor_ranks()->size());
  fill_by_shares(context, all, [&](const Tensor& share) { context.run(Cast{own, {share}}); });
  return all;
}

/// `write` fills a tensor of all the ranks' heads, of which this rank's go to `own`.
template <class Write>
void keep_own_heads(const Context& context, const Tensor& own, const Write& write) {
  const Group* ranks = context.tensor_ranks();
  if (ranks == nullptr) return write(own);
  const Tensor all = context.temporary(own.rows, own.cols * ranks->size());
  write(all);
  context.run(Cast{all.slice_cols(ranks->rank() * own.cols, own.cols), {own}});
}

NormedRope normed_rope(const QueryKeyTransform& transform, const Rotation& rotation, const Tensor& qkv,
                       const Tensor& out) {
  return {rotation,
          transform.heads.queries,
          transform.query_norm.weights,
          transform.key_norm.weights.gain,
          qkv,
          out,
          transform.norm == QkNorm::after_rope};
}

void normalize_and_turn(const Context& context, const HeadGroup& group, const QueryKeyTransform::Saved& saved,
                        const Tensor& qkv) {
  const Arena::Scope scope(context.scratch);
  if (group.norms_each_head) {
    context.run(Gate{group.in(qkv), {}, group.norm.weights, {group.in(saved.out)}});
  } else if (group.norm) {
    const Tensor x = with_all_heads(context, group.in(qkv));
    keep_own_heads(context, group.in(saved.out), [&](const Tensor& out) {
      context.run(Norm{group.norm.weights, x, saved.statistics.at(group.index), {out}});
    });
  }
  context.run(Rope{group.rotation, group.in(saved.out)});
}

/// Replaces the gradient of the group's output with that of its input.
void turn_back_and_project(const Context& context, const HeadGroup& group, const QueryKeyTransform::Saved& saved,
                           const Tensor& qkv, const Tensor& grad) {
  const Arena::Scope scope(context.scratch);
  const Tensor unturned = context.temporary(grad.rows, group.rotation.cols());
  context.run(RopeBackward{group.rotation, group.in(grad), {unturned}});
  if (!group.norm) return context.run(Cast{unturned, {group.in(grad)}});
  if (group.norms_each_head) {
    const Gate norm{group.in(qkv), {}, group.norm.weights, {}, context.live_rows};
    return context.run(GateBackward{norm, unturned, group.in(grad), {}, group.norm.gain_grad});
  }
  const Tensor x = with_all_heads(context, group.in(qkv));
  const Tensor all_grad = with_all_heads(context, unturned);
  // Each rank finds the whole gradient of the gain, and the ranks' are summed.
  const bool is_first = context.tensor_ranks() == nullptr || context.tensor_ranks()->rank() == 0;
  keep_own_heads(context, group.in(grad), [&](const Tensor& out) {
    context.run(NormBackward{.weights = group.norm.weights,
                             .x = x,
                             .statistics = saved.statistics.at(group.index),
                             .grad = all_grad,
                             .gain_grad = is_first ? group.norm.gain_grad : Tensor{},
                             .out = {out}});
  });
}

}  // namespace

Rotation QueryKeyTransform::rotation(const Context& context, const Positions& positions) const {
  Rotation both{rope.table, positions.within, heads.queries + heads.keys};
  if (FillRotation op = rope.by_length; op.frequencies) {
    op.positions = positions.within;
    op.lengths = positions.lengths;
    op.table = both.table = context.scratch.matrix(DType::f32, op.positions.cols, 2 * op.frequencies.cols);
    op.table_rows = both.positions = context.scratch.vector(DType::i32, op.positions.cols);
    context.run(op);
  }
  both.unturned = both.table ? heads.size - both.table.cols : 0;
  return both;
}

QueryKeyTransform::Saved QueryKeyTransform::plan(const Room& room, const Tensor& qkv) const {
  Saved saved{norm == QkNorm::none ? qkv : room.matrix(qkv.cols)};
  if (norm != QkNorm::across_heads) return saved;
  for (Tensor& statistics : saved.statistics) statistics = LayerNorm::plan(room, qkv).statistics;
  return saved;
}

void QueryKeyTransform::forward(const Context& context, const Saved& saved, const Rotation& rotation,
                                const Gemm& projection) const {
  if (is_one_producer(rotation)) {
    if (norm == QkNorm::none) return context.run(GemmThen<Rope>{projection, {rotation}});
    return context.run(GemmThen<NormedRope>{projection, normed_rope(*this, rotation, {}, saved.out)});
  }
  context.run(projection);
  forward(context, saved, rotation, projection.out);
}

void QueryKeyTransform::forward(const Context& context, const Saved& saved, const Rotation& rotation,
                                const Tensor& qkv) const {
  if (is_one_producer(rotation))
    return context.run(norm == QkNorm::none ? Op(Rope{rotation, qkv}) : normed_rope(*this, rotation, qkv, saved.out));
  if (!rotation.table && norm == QkNorm::none) return;
  for (const HeadGroup& group : groups_of(*this, rotation)) normalize_and_turn(context, group, saved, qkv);
}

void QueryKeyTransform::backward(const Context& context, const Saved& saved, const Rotation& rotation,
                                 const Tensor& qkv, const Tensor& grad, const Layouts& qkv_grad) const {
  if (is_one_producer(rotation)) {
    if (norm == QkNorm::none) return context.produce(RopeBackward{rotation, grad, qkv_grad});
    return context.produce(NormedRopeBackward{
        normed_rope(*this, rotation, qkv, saved.out), grad, {query_norm.gain_grad, key_norm.gain_grad}, qkv_grad});
  }
  if (rotation.table || norm != QkNorm::none) {
    for (const HeadGroup& group : groups_of(*this, rotation)) turn_back_and_project(context, group, saved, qkv, grad);
  }
  context.produce(Cast{grad, qkv_grad.without_plain()});
}

}  // namespace octavo
