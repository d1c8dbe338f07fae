#include "python/experts.h"

#include "model/weight_cast.h"
#include "nn/mixture.h"
#include "python/status.h"

namespace octavo::python {
namespace {

/// One pass through a GroupedCall. Each row is a token with one choice.
class GroupedLinearPass {
 public:
  GroupedLinearPass(Backend& backend, Arena& scratch, GroupedCall& call)
      : call_(call),
        context_{backend, scratch, call.dtype, call.scaling, call.margin},
        saved_(scratch.dry() ? Arena() : Arena(call.saved, call.saved_bytes)),
        casts_(scratch.dry() ? Arena() : Arena(call.cast_weight, call.cast_bytes)) {}

  void run() {
    const Linear linear = wired();
    Routing routing = place_routing(saved_, {call_.experts, 1}, call_.rows, kSlotsInUnit);
    routing.experts.data = call_.row_experts;
    const int64_t slots = routing.choices.cols;
    Layouts kept = linear.keep_cast_input(saved_, slots);
    kept.plain = linear.keep_input({saved_, call_.dtype, slots});
    const Context routed = context_.on_slots(routing);
    call_.y_grad != nullptr ? backward(routed, linear, kept) : forward(routed, linear, kept);
    call_.saved_bytes = saved_.peak();
    call_.cast_bytes = casts_.peak();
  }

 private:
  void forward(const Context& routed, const Linear& linear, const Layouts& kept) const {
    const Routing& routing = *routed.routing;
    routed.run(SortByExpert{routing});
    const Layouts x = linear.forward_input(routed, routing.choices.cols, kept.plain).with_transposed(kept);
    routed.produce(Dispatch{rows_at(call_.x, linear.inputs), routing, false, x});
    const Tensor y = routed.temporary(routing.choices.cols, linear.outputs);
    linear.forward(routed, x, y);
    routed.run(Combine{.x = y, .routing = routing, .out = rows_at(call_.y, linear.outputs)});
  }

  void backward(const Context& routed, const Linear& linear, const Layouts& kept) const {
    const Routing& routing = *routed.routing;
    const Layouts y_grad = linear.output_grad(routed, routing.choices.cols);
    routed.produce(Dispatch{rows_at(call_.y_grad, linear.outputs), routing, false, y_grad});
    const Tensor x_grad = call_.x_grad != nullptr ? routed.temporary(routing.choices.cols, linear.inputs) : Tensor{};
    linear.backward_into(routed, y_grad, kept, x_grad);
    if (x_grad) routed.run(Combine{.x = x_grad, .routing = routing, .out = rows_at(call_.x_grad, linear.inputs)});
  }

  Tensor rows_at(void* data, int64_t cols) const { return padded_view(data, call_.dtype, call_.rows, cols); }
  Tensor stack_at(void* data, DType dtype) const {
    return padded_view(data, dtype, call_.experts * call_.outputs, call_.inputs);
  }

  Layouts weight() {
    const Tensor stack = stack_at(call_.weight, call_.weight_dtype);
    if (call_.casts == Casts::none) return {stack};
    const WeightCast cast = WeightCast::to_fp8(casts_, {.rows = call_.experts * call_.outputs,
                                                        .cols = call_.inputs,
                                                        .for_backward = true,
                                                        .experts = call_.casts == Casts::blocks ? 0 : call_.experts});
    if (stack) cast.run(context_, stack);
    return cast.out;
  }

  Linear wired() {
    return {.inputs = call_.inputs,
            .outputs = call_.outputs,
            .weight = weight(),
            .weight_grad = stack_at(call_.weight_grad, call_.weight_grad_dtype),
            .input_quantizer = quantizer_of(call_.casts, DType::e4m3, call_.input_scale, Blocks::strips),
            .grad_quantizer = quantizer_of(call_.casts, call_.grad_format, call_.grad_scale, Blocks::strips),
            .fast_forward = call_.fast_forward,
            .fast_input_grad = call_.fast_input_grad,
            .fast_weight_grad = call_.fast_weight_grad,
            .replaces_weight_grad = true,
            .experts = call_.experts};
  }

  GroupedCall& call_;
  Context context_;
  Arena saved_;
  Arena casts_;
};

}  // namespace

int32_t octavo_grouped_linear(Place* place, GroupedCall* call) {
  return status_of([&] {
    BackendLease lease(*place);
    GroupedLinearPass(lease.backend(), lease.scratch(), *call).run();
  });
}

int32_t octavo_permute(Place* place, PermuteCall* call) {
  return status_of([&] {
    BackendLease lease(*place);
    const int64_t choices = call->tokens * call->top_k;
    const Routing routing{.rule = {.top_k = call->top_k},
                          .weights = Tensor::dense(call->weights, DType::f32, 1, choices),
                          .slots = Tensor::dense(call->slots, DType::i32, 1, choices),
                          .choices = Tensor::dense(call->choices, DType::i32, 1, call->rows)};
    const auto matrix = [&](void* data, int64_t rows) { return Tensor::dense(data, call->dtype, rows, call->cols); };
    const bool weighted = call->weights != nullptr;
    const Combine combine{matrix(call->x, call->rows), routing, weighted, {}, matrix(call->out, call->tokens)};
    const Dispatch dispatch{matrix(call->x, call->tokens), routing, weighted, {matrix(call->out, call->rows)}};
    lease.backend().run(call->combines ? Op(combine) : Op(dispatch), lease.scratch());
  });
}

}  // namespace octavo::python
