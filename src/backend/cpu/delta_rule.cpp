// The delta rule token by token, which is its definition.

#include <cmath>
#include <numeric>

#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

using Floats = std::vector<float>;

/// The backward pass keeps a state for every so many tokens, and finds those between again.
constexpr int64_t kStretch = 64;

float inner_product(std::span<const float> a, std::span<const float> b) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

void add_multiple(float factor, std::span<const float> x, Row sum) {
#pragma omp simd
  for (size_t i = 0; i < x.size(); ++i) sum[i] += factor * x[i];
}

/// Returns the factor that did it.
float scale_to_unit(Row x) {
  const float factor = 1 / std::sqrt(inner_product(x, x) + kLengthEpsilon);
  for (float& value : x) value *= factor;
  return factor;
}

/// From the gradient of the unit vector to that of the vector.
void scale_back(std::span<const float> unit, float factor, Row grad) {
  add_multiple(-inner_product(unit, grad), unit, grad);
  for (float& value : grad) value *= factor;
}

/// What one value head reads of a token.
struct HeadToken {
  HeadToken(const DeltaRule& rule, int64_t index)
      : op(rule),
        head(index),
        q(op.shape.key_size),
        k(q.size()),
        v(op.shape.value_size),
        error(v.size()),
        output_scale(1 / std::sqrt(static_cast<float>(q.size()))) {}

  /// Of a tensor like `qkv`: the query, the key or the value.
  Tensor part_of(const Tensor& all, int64_t part) const {
    return all.slice_cols(op.shape.channel_of(head, part * op.shape.key_size), std::ssize(part < 2 ? q : v));
  }

  void load(int64_t row) {
    load_row(part_of(op.qkv, 0), row, q);
    load_row(part_of(op.qkv, 1), row, k);
    load_row(part_of(op.qkv, 2), row, v);
    q_factor = scale_to_unit(q);
    k_factor = scale_to_unit(k);
    const auto gate = [&](int64_t col) {
      float value = 0;
      load_row(op.gates.slice_cols(col, 1), row, {&value, 1});
      return value;
    };
    strength = sigmoid(gate(head));
    log_of_decay = log_decay(op.decay, head, gate(op.shape.value_heads + head));
  }

  Row row_of(Row state, size_t key) const { return state.subspan(key * op.shape.state_stride(), v.size()); }

  /// Decays the state, and finds what it then gets wrong of the value.
  void forget(Row state) {
    const float decay = std::exp(log_of_decay.value);
    error = v;
    for (size_t key = 0; key < k.size(); ++key) {
      for (float& value : row_of(state, key)) value *= decay;
      add_multiple(-k[key], row_of(state, key), error);
    }
  }

  void advance(int64_t row, Row state) {
    load(row);
    forget(state);
    for (size_t key = 0; key < k.size(); ++key) add_multiple(strength * k[key], error, row_of(state, key));
  }

  const DeltaRule& op;
  int64_t head;
  Floats q;
  Floats k;
  Floats v;
  Floats error;
  float output_scale;
  float q_factor = 0;
  float k_factor = 0;
  float strength = 0;
  ValueAndSlope log_of_decay{};
};

/// One value head's backward pass through one document.
class HeadBackward {
 public:
  /// `shared_grads` is [the document's rows, 2 × key size], for the query and the key. It is added to.
  HeadBackward(const DeltaRuleBackward& op, int64_t head, int64_t begin, Row shared_grads)
      : op_(op),
        token_(op.forward, head),
        begin_(begin),
        shared_grads_(shared_grads),
        state_grad_(op.forward.shape.history_offset()),
        out_grad_(token_.v.size()),
        value_grad_(token_.v.size()),
        q_grad_(token_.q.size()),
        k_grad_(token_.q.size()) {}

  void run(int64_t end) {
    std::vector<Floats> starts{Floats(state_grad_.size())};
    for (int64_t first = begin_; first + kStretch < end; first += kStretch) {
      Floats state = starts.back();
      for (int64_t row = first; row < first + kStretch; ++row) token_.advance(row, state);
      starts.push_back(std::move(state));
    }
    std::vector<Floats> before(kStretch);
    for (; !starts.empty(); starts.pop_back()) {
      const int64_t first = begin_ + (std::ssize(starts) - 1) * kStretch;
      const int64_t count = std::min(kStretch, end - first);
      for (int64_t index = 0; index < count; ++index) {
        before[index] = starts.back();
        token_.advance(first + index, starts.back());
      }
      for (int64_t index = count; index-- > 0;) step_back(first + index, before[index]);
    }
  }

  double log_rate_grad = 0;
  double step_bias_grad = 0;

 private:
  void step_back(int64_t row, Row state) {
    HeadToken& token = token_;
    const size_t keys = token.k.size();
    token.load(row);
    token.forget(state);
    load_row(op_.grad.slice_cols(token.head * std::ssize(token.v), std::ssize(token.v)), row, out_grad_);
    for (float& value : out_grad_) value *= token.output_scale;

    const float written = token.strength * inner_product(token.error, out_grad_);
    std::ranges::fill(value_grad_, 0);
    for (size_t key = 0; key < keys; ++key) {
      const Row grad = token.row_of(state_grad_, key);
      q_grad_[key] = inner_product(token.row_of(state, key), out_grad_) + token.k[key] * written;
      add_multiple(token.q[key], out_grad_, grad);
      k_grad_[key] = token.strength * inner_product(grad, token.error);
      add_multiple(token.strength * token.k[key], grad, value_grad_);
    }
    const float decay = std::exp(token.log_of_decay.value);
    float log_decay_grad = 0;
    for (size_t key = 0; key < keys; ++key) {
      const Row grad = token.row_of(state_grad_, key);
      k_grad_[key] -= inner_product(token.row_of(state, key), value_grad_);
      add_multiple(-token.k[key], value_grad_, grad);
      log_decay_grad += inner_product(grad, token.row_of(state, key));
      for (float& value : grad) value *= decay;
    }

    scale_back(token.q, token.q_factor, q_grad_);
    scale_back(token.k, token.k_factor, k_grad_);
    add_multiple(1, q_grad_, shared_grads_.subspan((row - begin_) * 2 * keys));
    add_multiple(1, k_grad_, shared_grads_.subspan(((row - begin_) * 2 + 1) * keys));
    store_row(value_grad_, token.part_of(op_.qkv_grad, 2), row);
    const float strength_grad = inner_product(value_grad_, token.error) * (1 - token.strength);
    const float a_grad = log_decay_grad * token.log_of_decay.slope;
    store_row({&strength_grad, 1}, op_.gates_grad.slice_cols(token.head, 1), row);
    store_row({&a_grad, 1}, op_.gates_grad.slice_cols(op_.forward.shape.value_heads + token.head, 1), row);
    log_rate_grad += log_decay_grad * token.log_of_decay.value;
    step_bias_grad += a_grad;
  }

  const DeltaRuleBackward& op_;
  HeadToken token_;
  int64_t begin_;
  Row shared_grads_;
  Floats state_grad_;
  Floats out_grad_;
  Floats value_grad_;
  Floats q_grad_;
  Floats k_grad_;
};

}  // namespace

void execute(const DeltaRule& op) {
  const DeltaShape& shape = op.shape;
  parallel_for(op.documents.count * shape.value_heads, [&](int64_t task) {
    int64_t document = task / shape.value_heads;
    const int32_t from = op.cache.move(document).from;
    if (from == StateMove::kGoesOn) return;
    HeadToken token(op, task % shape.value_heads);
    Floats state(shape.history_offset());
    Floats out(shape.value_size);
    if (from >= 0) std::copy_n(op.cache.head(shape, from, token.head), state.size(), state.begin());
    do {
      const int64_t end = start_of(op.documents, document + 1, op.out.rows);
      for (int64_t row = start_of(op.documents, document, op.out.rows); row < end; ++row) {
        token.advance(row, state);
        std::ranges::fill(out, 0);
        for (size_t key = 0; key < token.q.size(); ++key)
          add_multiple(token.output_scale * token.q[key], token.row_of(state, key), out);
        store_row(out, op.out.slice_cols(token.head * shape.value_size, shape.value_size), row);
      }
      if (const int32_t to = op.cache.move(document).to; to >= 0)
        std::ranges::copy(state, op.cache.head(shape, to, token.head));
      ++document;
    } while (document < op.documents.count && op.cache.move(document).from == StateMove::kGoesOn);
  });
  zero_after(op.documents, op.out);
}

void execute(const DeltaRuleBackward& op) {
  const DeltaShape& shape = op.forward.shape;
  const Documents& documents = op.forward.documents;
  std::vector<std::pair<double, double>> decay_grads(documents.count * shape.value_heads);
  parallel_for(documents.count * shape.key_heads, [&](int64_t task) {
    const int64_t document = task / shape.key_heads;
    const int64_t begin = start_of(documents, document, op.grad.rows);
    const int64_t end = start_of(documents, document + 1, op.grad.rows);
    const int64_t first_head = task % shape.key_heads * shape.group();
    Floats shared_grads((end - begin) * 2 * shape.key_size);
    for (int64_t head = first_head; begin < end && head < first_head + shape.group(); ++head) {
      HeadBackward pass(op, head, begin, shared_grads);
      pass.run(end);
      decay_grads[document * shape.value_heads + head] = {pass.log_rate_grad, pass.step_bias_grad};
    }
    for (int64_t index = 0; index < 2 * (end - begin); ++index) {
      const int64_t first = shape.channel_of(first_head, index % 2 * shape.key_size);
      store_row(Row(shared_grads).subspan(index * shape.key_size, shape.key_size),
                op.qkv_grad.slice_cols(first, shape.key_size), begin + index / 2);
    }
  });
  for (int64_t index = 0; op.decay_grads.log_rates && index < std::ssize(decay_grads); ++index) {
    op.decay_grads.log_rates.as<float>()[index % shape.value_heads] += static_cast<float>(decay_grads[index].first);
    op.decay_grads.step_biases.as<float>()[index % shape.value_heads] += static_cast<float>(decay_grads[index].second);
  }
  zero_after(documents, op.qkv_grad);
  zero_after(documents, op.gates_grad);
}

void execute(const DeltaNetStep& op, Arena& scratch) {
  const DeltaShape& shape = op.shape;
  const Tensor qkv = scratch.matrix(op.x.dtype, op.x.rows, shape.channels());
  const Tensor mixed = scratch.matrix(op.x.dtype, op.x.rows, shape.value_cols());
  if (scratch.dry()) return;
  const Documents rows{op.x.rows, 1};
  execute(CausalConvolution{shape, rows, op.filters, op.x.slice_cols(0, qkv.cols), qkv, op.cache});
  execute(DeltaRule{shape, rows, op.decay, qkv, op.gates, mixed, op.cache});
  execute(Gate{mixed, op.x.slice_cols(qkv.cols, mixed.cols), op.norm, {op.out}});
  for (int64_t row = 0; row < op.x.rows; ++row) {
    if (op.cache.moves[row].from == StateMove::kPadding) execute(Fill{op.out.slice_rows(row, 1)});
  }
}

}  // namespace octavo::cpu
