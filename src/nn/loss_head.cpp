#include "nn/loss_head.h"

#include <algorithm>
#include <bit>

namespace octavo {
namespace {

/// One chunk's way through a head, in scratch space.
struct Chunk {
  Chunk(const Context& whole, const LossHead& head, const Tensor& hidden, const Tensor& chosen, bool for_backward)
      : context(whole.with_live_rows(nullptr)),  // spare places are zeroed by their row and weight
        linear(head.linear),
        cap(head.cap),
        rows(chosen),
        x(linear.forward_input(context, rows.cols, {})) {
    if (for_backward) x = x.with_transposed(linear.keep_cast_input(context.scratch, rows.cols));
    logits = context.temporary(rows.cols, linear.outputs);
    context.produce(Gather{.table = hidden, .ids = rows, .out = x});
  }

  Tensor floats() const { return context.scratch.vector(DType::f32, rows.cols); }

  void project() const {
    linear.forward(context, x, logits);
    if (cap > 0) context.run(SoftCap{logits, cap});
  }

  void project_then(CrossEntropy op) const {
    if (cap == 0) return context.run(GemmThen<CrossEntropy>{linear.product(context, x, logits), op});
    project();
    set_input(op, logits);
    context.run(op);
  }

  /// Runs the head, and returns the targets that the backward pass is to read.
  Tensor score(const Predictions& chunk, const Tensor& losses, const Tensor& log_sums) const {
    const Group* ranks = context.sequence_parallel;
    if (ranks == nullptr) {
      project_then({{}, chunk.targets, losses, log_sums});
      return chunk.targets;
    }
    const Tensor shares = context.scratch.matrix(DType::f32, 2 * ranks->size(), rows.cols);
    const Tensor own = shares.slice_rows(2 * ranks->rank(), 2);
    project_then({{}, chunk.targets, own.slice_rows(0, 1), own.slice_rows(1, 1)});
    ranks->run(context.scratch, {Collective::Kind::all_gather, shares, own});
    const Tensor targets = context.scratch.vector(DType::i32, rows.cols);
    context.run(MergeLosses{shares, chunk.owners, chunk.targets, static_cast<int32_t>(ranks->rank()), losses, log_sums,
                            targets});
    return targets;
  }

  /// `op` is a producer of the logits' gradient, less its output.
  template <class Backward>
  void backward(Backward op, const Tensor& hidden_grad) const {
    op.out = linear.output_grad(context, rows.cols, linear.fp8() ? Tensor{} : logits);
    op.cap = cap;
    context.produce(op);
    pass_back(op.out, hidden_grad);
  }

  /// Whether the logits' gradient may lack a factor for each row, which a cast or a bias would need at once.
  bool can_defer_factors() const {
    return !linear.fp8() && !linear.bias_grad && cap == 0 && context.sequence_parallel == nullptr;
  }

  /// `score` and `backward` with no pass over the logits: the factors go on the two small matrices instead.
  void score_and_backward(const Predictions& chunk, const Tensor& losses, const Tensor& hidden_grad) const {
    const Tensor factors = floats();
    context.run(GemmThen<CrossEntropyWithGrad>{linear.product(context, x, logits),
                                               {{}, chunk.targets, chunk.weights, losses, factors}});
    if (linear.weight_grad) context.run(ScaleRows{x.plain, factors});
    pass_back({logits}, hidden_grad, factors);
  }

  void pass_back(const Layouts& logits_grad, const Tensor& hidden_grad, const Tensor& factors = {}) const {
    linear.backward(context, logits_grad, x, {}, [&](const Tensor& x_grad, const Layouts& /*nothing*/) {
      if (factors) context.run(ScaleRows{x_grad, factors});
      context.run(ScatterAdd{.x = x_grad, .ids = rows, .table = hidden_grad});
    });
  }

  Context context;
  const Linear& linear;
  float cap;
  Tensor rows;
  Layouts x;
  Tensor logits;
};

Tensor logits_of(const LossHead::Lesson& lesson, const Chunk& student) {
  const Context& context = student.context;
  if (lesson.head == nullptr) {
    const Tensor zeros = context.temporary(1, student.logits.cols);
    context.run(Fill{zeros});
    return {zeros.data, zeros.dtype, student.logits.rows, zeros.cols, 0};
  }
  return lesson.head->logits(context, lesson.hidden, student.rows).slice_cols(0, student.logits.cols);
}

}  // namespace

int64_t LossHead::chunk_size(int64_t logits) {
  // Each chunk reads and writes the weight's whole gradient, so small ones are slow.
  constexpr int64_t kMostLogits = int64_t{5} << 27;
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(kMostLogits / logits, 256, 4096)));
}

Tensor LossHead::logits(const Context& context, const Tensor& hidden, const Tensor& rows) const {
  const Chunk own(context, *this, hidden, rows, false);
  own.project();
  return own.logits;
}

void LossHead::score(const Context& context, const Tensor& hidden, const Predictions& chunk,
                     const Tensor& losses) const {
  const Arena::Scope scope(context.scratch);
  const Chunk own(context, *this, hidden, chunk.rows, false);
  own.score(chunk, losses, own.floats());
}

void LossHead::add_loss(const Context& context, const Tensor& hidden, const Predictions& chunk, float* loss,
                        const Tensor& hidden_grad) const {
  const Arena::Scope scope(context.scratch);
  const Chunk own(context, *this, hidden, chunk.rows, static_cast<bool>(hidden_grad));
  const Tensor losses = own.floats();
  if (hidden_grad && own.can_defer_factors()) {
    own.score_and_backward(chunk, losses, hidden_grad);
  } else {
    const Tensor log_sums = own.floats();
    const Tensor targets = own.score(chunk, losses, log_sums);
    if (hidden_grad) own.backward(CrossEntropyBackward{own.logits, targets, log_sums, chunk.weights}, hidden_grad);
  }
  context.run(Dot{losses, chunk.weights, loss});
}

void LossHead::add_divergence(const Context& context, const Tensor& hidden, const Predictions& chunk, float* loss,
                              const Tensor& hidden_grad, const Lesson& lesson) const {
  const Arena::Scope scope(context.scratch);
  const Chunk own(context, *this, hidden, chunk.rows, true);
  own.project();
  const Tensor taught = logits_of(lesson, own);
  const Divergence divergence{
      lesson.settings,
      own.logits,
      taught,
      chunk.targets,
      own.floats(),
      static_cast<DivergenceRow*>(context.scratch.bytes(chunk.rows.cols * int64_t{sizeof(DivergenceRow)}))};
  context.run(divergence);
  context.run(Dot{divergence.losses, chunk.weights, loss});
  own.backward(DivergenceBackward{divergence, chunk.weights}, hidden_grad);
}

}  // namespace octavo
