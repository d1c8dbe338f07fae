#include "train/step/optimizer.h"

namespace octavo {

Optimizer::Optimizer(const Model& model, const AdamSettings& settings, Memory& memory)
    : model_(model),
      settings_(settings),
      moments_(Moments::place(model, memory[Use::optimizer])),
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
  context.run(Dot{grads.matrices, grads.matrices, &control_->grad_squares});
  sum_over(model_.holders(), &control_->grad_squares);
  if (grads.vectors) context.run(Dot{grads.vectors, grads.vectors, &control_->grad_squares});
  context.run(DecideStep{settings_, control_, updates_, scales.scales(), scales.size()});

  AdamSettings undecayed = settings_;
  undecayed.weight_decay = 0;
  const auto& [first, second, moment_scales] = moments_;
  context.run(
      AdamW{settings_, control_, weights.matrices, grads.matrices, first.matrices, second.matrices, moment_scales});
  if (grads.vectors) {
    context.run(AdamW{undecayed, control_, weights.vectors, grads.vectors, first.vectors, second.vectors});
  }

  if (scales.size() > 0) context.run(scales.update());  // under current scaling, this only clears the amaxes
  model_.cast_weights(context);
}

}  // namespace octavo
