#include "nn/expert_exchange.h"

namespace octavo {
namespace {

Tensor in_rows(const Tensor& vector, int64_t rows) {
  return Tensor::dense(vector.data, vector.dtype, rows, vector.cols / rows);
}

/// Writes the values that all ranks' tokens have in FP8. Casting those again gives the same codes.
void gather_in_fp8(const Context& context, const Group& ranks, const Tensor& tokens, const Quantizer& quantizer,
                   const Tensor& out) {
  const Arena::Scope scope(context.scratch);
  const Layouts own = quantizer.place(context.scratch, tokens.rows, tokens.cols, {.rowwise = true});
  context.sharing_scales(&ranks).produce(Cast{tokens, own});
  const Tensor codes = context.scratch.matrix(own.fp8.dtype, out.rows, out.cols);
  const Collective of_codes{Collective::Kind::all_gather, codes, own.fp8};
  if (own.blocks == Blocks::none) {
    ranks.run(context.scratch, of_codes);
    return context.run(Widen{{codes, own.scaled().scales}, out});
  }
  const int64_t strips = own.block_scales.rows;
  const Tensor scales = context.scratch.matrix(DType::f32, ranks.size() * strips, own.block_scales.cols);
  ranks.run(context.scratch, std::array{of_codes, Collective{Collective::Kind::all_gather, scales, own.block_scales}});
  for (int64_t rank = 0; rank < ranks.size(); ++rank) {
    const auto share = [&](const Tensor& all) { return all.slice_rows(rank * tokens.rows, tokens.rows); };
    context.run(Widen{{share(codes), scales.slice_rows(rank * strips, strips), own.blocks}, share(out)});
  }
}

}  // namespace

void ExpertExchange::share_choices(const Context& context, const Routing& own, const Routing& served) const {
  if (ranks == nullptr) return;
  const Arena::Scope scope(context.scratch);
  const Tensor chosen = context.scratch.vector(DType::i32, served.experts.cols);
  ranks->run(
      context.scratch,
      std::array{Collective{Collective::Kind::all_gather, in_rows(chosen, size()), in_rows(own.experts, 1)},
                 Collective{Collective::Kind::all_gather, in_rows(served.weights, size()), in_rows(own.weights, 1)}});
  const auto count = static_cast<int32_t>(served.rule.experts);
  context.run(LocalIds{chosen, static_cast<int32_t>(ranks->rank()) * count, count, served.experts});
  context.run(SortByExpert{served});
}

void ExpertExchange::dispatch(const Context& context, const Tensor& tokens, const Quantizer& quantizer,
                              const Routing& served, const Layouts& out) const {
  const Arena::Scope scope(context.scratch);
  const Context routed = context.on_slots(served);
  if (ranks == nullptr || !quantizer) return routed.produce(Dispatch{gather(context, tokens), served, false, out});
  const Tensor all = context.temporary(served.tokens(), tokens.cols);
  gather_in_fp8(context, *ranks, tokens, quantizer, all);
  routed.with(Scaling::frozen).produce(Dispatch{all, served, false, out});
}

Tensor ExpertExchange::gather(const Context& context, const Tensor& own) const {
  if (ranks == nullptr) return own;
  const Tensor all = context.temporary(size() * own.rows, own.cols);
  ranks->run(context.scratch, {Collective::Kind::all_gather, all, own});
  return all;
}

void ExpertExchange::combine(const Context& context, const Combine& op) const {
  if (ranks == nullptr) return context.run(op);
  const Arena::Scope scope(context.scratch);
  const Tensor partial = context.temporary(op.routing.tokens(), op.out.cols);
  context.run(Combine{.x = op.x, .routing = op.routing, .weighted = op.weighted, .out = partial});
  const Tensor sum = op.addend ? context.temporary(op.out.rows, op.out.cols) : op.out;
  ranks->run(context.scratch, {Collective::Kind::reduce_scatter, partial, sum});
  if (op.addend) context.produce(Dropout{.x = sum, .addend = op.addend, .out = {op.out}});
}

Tensor ExpertExchange::sum_own_part(const Context& context, const Tensor& vector) const {
  if (ranks == nullptr) return vector;
  const Tensor own = context.scratch.vector(vector.dtype, vector.cols / size());
  ranks->run(context.scratch, {Collective::Kind::reduce_scatter, in_rows(vector, size()), in_rows(own, 1)});
  return own;
}

}  // namespace octavo
