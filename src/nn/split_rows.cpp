#include "nn/split_rows.h"

namespace octavo {

RowGather::RowGather(const Context& context, const Layouts& wanted) : context_(context), wanted_(wanted), own_(wanted) {
  if (context.sequence_parallel == nullptr || !wanted.wanted()) return;
  const Tensor& some = wanted.plain ? wanted.plain : wanted.fp8;
  const int64_t rows = some ? some.rows : wanted.fp8_transposed.cols;
  const int64_t cols = some ? some.cols : wanted.fp8_transposed.rows;
  const bool has_fp8 = wanted.fp8 || wanted.fp8_transposed;
  plain_ = wanted.plain;
  if (has_fp8 && wanted.blocks == Blocks::none) {
    fp8_ = wanted.fp8 ? wanted.fp8 : context.scratch.matrix(wanted.fp8_transposed.dtype, rows, cols);
  } else if (!plain_) {
    plain_ = context.temporary(rows, cols);  // the transposed layout's blocks cross the ranks' shares
  }
  const auto [first, count] = context.sequence_parallel->ranks().share_of(rows);
  own_ = {.plain = plain_.slice_rows(first, count),
          .fp8 = fp8_.slice_rows(first, count),
          .scale = wanted.scale,
          .column_sums = wanted.column_sums,
          .label = fp8_ ? wanted.label : kNoLabel};
}

void RowGather::finish() const {
  if (plain_) context_.sequence_parallel->run(context_.scratch, {Collective::Kind::all_gather, plain_, own_.plain});
  if (fp8_) {
    context_.sequence_parallel->run(context_.scratch, {Collective::Kind::all_gather, fp8_, own_.fp8});
    if (wanted_.fp8_transposed) context_.run(Transpose{fp8_, wanted_.fp8_transposed});
  } else if (plain_ && (wanted_.fp8 || wanted_.fp8_transposed)) {
    Layouts casts = wanted_.without_plain();
    casts.column_sums = {};
    context_.produce(Cast{plain_, casts});
  }
}

Tensor sum_own_rows(const Context& context, const Tensor& partial) {
  if (context.tensor_parallel != nullptr)
    context.tensor_parallel->run(context.scratch, {Collective::Kind::all_reduce, partial});
  if (context.sequence_parallel == nullptr) return partial;
  const Tensor own = context.temporary(partial.rows / context.sequence_parallel->size(), partial.cols);
  context.sequence_parallel->run(context.scratch, {Collective::Kind::reduce_scatter, partial, own});
  return own;
}

Tensor gather_rows(const Context& context, const Tensor& own) {
  if (context.sequence_parallel == nullptr) return own;
  const Tensor all = context.temporary(context.all_rows(own.rows), own.cols);
  context.sequence_parallel->run(context.scratch, {Collective::Kind::all_gather, all, own});
  return all;
}

void fill_by_shares(const Context& context, const Tensor& whole, const std::function<void(const Tensor&)>& write) {
  const Group* ranks = context.tensor_ranks();
  if (ranks == nullptr) return write(whole);
  const Arena::Scope scope(context.scratch);
  const int64_t width = ceil_div(whole.cols, ranks->size());
  const Tensor shares = context.scratch.matrix(whole.dtype, ranks->size() * whole.rows, width);
  const auto share_of = [&](int64_t rank) { return shares.slice_rows(rank * whole.rows, whole.rows); };
  const auto cols_of = [&](int64_t rank) { return std::min(width, whole.cols - rank * width); };
  write(share_of(ranks->rank()).slice_cols(0, cols_of(ranks->rank())));
  ranks->run(context.scratch, {Collective::Kind::all_gather, shares, share_of(ranks->rank())});
  for (int64_t rank = 0; rank < ranks->size() && !context.scratch.dry(); ++rank)
    context.backend.copy(share_of(rank).slice_cols(0, cols_of(rank)), whole.slice_cols(rank * width, cols_of(rank)));
}

}  // namespace octavo
