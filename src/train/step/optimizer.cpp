#include "train/step/optimizer.h"

namespace octavo {

Optimizer::Optimizer(const Model& model, const AdamSettings& settings, const std::optional<MuonSettings>& muon,
                     Memory& memory, double bias_rate)
    : model_(model),
      settings_(settings),
      bias_rate_(static_cast<float>(bias_rate)),
      muon_(muon ? std::optional<Muon>(std::in_place, model, *muon) : std::nullopt),
      moments_(Moments::place(model, memory[Use::optimizer], muon.has_value())),
      updates_(memory[Use::optimizer].vector(DType::i32, 1).as<int32_t>()),
      control_(static_cast<StepControl*>(memory[Use::optimizer].bytes(sizeof(StepControl)))) {}

void Optimizer::step(const Context& context) const {
  const FlatParameters& weights = model_.weights();
  const FlatParameters& grads = model_.grads();
  const ScaleTable& scales = model_.scales();
  const auto sum_over = [&](const Group& ranks, float* value) {
    ranks.run(context.scratch, {Collective::Kind::all_reduce, Tensor::dense(value, DType::f32, 1, 1)});
  };
  model_.finish_grads(context);
  sum_over(model_.mesh().data, &control_->loss);
  const auto add_squares = [&](bool of_split_experts) {
    for (const auto& [first, count] : model_.matrix_runs(of_split_experts)) {
      const Tensor run = grads.matrices.slice_cols(first, count);
      context.run(Dot{run, run, &control_->grad_squares});
    }
  };
  add_squares(true);
  // Under ZeRO all the ranks hold the experts once between them, as they do the rest.
  if (model_.holders().size() == 1 && !model_.has_all_it_trains())
    sum_over(model_.mesh().experts, &control_->grad_squares);
  add_squares(false);
  sum_over(model_.holders(), &control_->grad_squares);
  if (grads.vectors) context.run(Dot{grads.vectors, grads.vectors, &control_->grad_squares});
  context.run(DecideStep{settings_, control_, updates_, scales.scales(), scales.size()});

  AdamSettings undecayed = settings_;
  undecayed.weight_decay = 0;
  update_matrices(context);
  if (grads.vectors) {
    context.run(
        AdamW{undecayed, control_, weights.vectors, grads.vectors, moments_.first.vectors, moments_.second.vectors});
  }
  if (muon_) muon_->clip_scores(context, control_);
  if (model_.expert_loads()) balance_experts(context);

  if (scales.size() > 0) context.run(scales.update());  // under current scaling, this only clears the amaxes
  model_.cast_weights(context);
}

void Optimizer::balance_experts(const Context& context) const {
  const Tensor& loads = model_.expert_loads();
  model_.mesh().data.run(context.scratch, {Collective::Kind::all_reduce, loads});
  if (bias_rate_ == 0) return;
  int64_t row = 0;
  for (const Parameter& bias : model_.held_layout().all()) {
    if (bias.in_mixture == MixturePart::choice_bias)
      context.run(BalanceBias{loads.slice_rows(row++, 1), bias_rate_, control_, model_.weights().of(bias)});
  }
}

void Optimizer::update_matrices(const Context& context) const {
  const Tensor& weights = model_.weights().matrices;
  const auto adamw = [&](int64_t first, int64_t count, int64_t first_second_moment) {
    if (count == 0) return;
    context.run(AdamW{settings_, control_, weights.slice_cols(first, count),
                      model_.grads().matrices.slice_cols(first, count),
                      moments_.first.matrices.slice_cols(first, count),
                      moments_.second.matrices.slice_cols(first_second_moment, count), moments_.scales});
  };
  if (!muon_) return adamw(0, weights.cols, 0);
  const int64_t tables = model_.held_layout().first_linear();
  const int64_t head = tables + model_.held_layout().linear_size();
  adamw(0, tables, 0);
  muon_->update(context, control_, moments_.first.matrices, settings_.weight_decay);
  adamw(head, weights.cols - head, tables);
}

}  // namespace octavo
