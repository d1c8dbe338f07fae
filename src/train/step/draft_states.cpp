#include "train/step/draft_states.h"

#include "core/random.h"

namespace octavo {

DraftStates::DraftStates(const Decoder& head, const Room& room, std::span<const Tensor> of_model)
    : head_(head),
      table_(room.arena.matrix(room.dtype, 2 * padded(room.rows), head.tokens.table.cols)),
      last_states_(room.matrix(table_.cols)),
      of_model_(head.states.plan_model(room, of_model)),
      own_(head.states.plan_own(room, last_states_)) {}

void DraftStates::choose_rows(std::span<const int32_t> tokens, std::span<const int32_t> positions,
                              std::span<const float> weights, std::span<int32_t> rows) {
  const auto first_own = static_cast<int32_t>(padded(std::ssize(rows)));
  std::ranges::fill(rows, -1);
  int run = 0;
  for (int32_t row = 1; row < std::ssize(tokens); ++row) {
    const bool may_go_on = positions[row] > 1 && weights[row - 1] != 0 && run < kLongestRun;
    run = may_go_on && random_bits(tokens[row], row) % 2 == 0 ? run + 1 : 0;
    if (positions[row] > 0) rows[row] = row - 1 + (run > 0 ? first_own : 0);
  }
}

void DraftStates::forward(const Context& context, DecoderInput input, const Decoder::Activations& activations) const {
  input.states.table = table_;
  head_.states.forward(context, of_model_, of_model_in(table_));
  context.run(Fill{own_in(table_)});
  const Context unseen = context.with(context.scaling);
  for (int run = 1; run <= kLongestRun; ++run) {
    head_.forward(unseen, input, activations);
    unseen.produce(Cast{activations.final_norm.x, {last_states_}});
    head_.states.forward(run == kLongestRun ? context : unseen, own_, own_in(table_));
  }
  head_.forward(context, input, activations);
}

void DraftStates::backward(const Context& context, DecoderInput input, const Decoder::Activations& activations) const {
  input.states.take_grad = [&](const Tensor& grad) {
    const Arena::Scope scope(context.scratch);
    const Tensor table_grad = context.temporary(table_.rows, table_.cols);
    context.run(Fill{table_grad});
    context.run(ScatterAdd{grad, input.states.rows, {}, table_grad});
    head_.states.backward(context, of_model_, of_model_in(table_grad));
    head_.states.backward(context, own_, own_in(table_grad));
  };
  head_.backward(context, input, activations);
}

}  // namespace octavo
