#pragma once

#include <numeric>

#include "backend/bench.h"

namespace octavo::testing {

struct AttentionCase {
  DType dtype;
  Heads heads;
  std::vector<int32_t> lengths;
  int64_t rows;  ///< more than the lengths add up to makes the documents packed
  int64_t window = 0;
  int64_t wider_grads = 0;  ///< extra columns in the stride of the gradients
  int64_t grad_shift = 0;   ///< columns by which the output's gradient is out of alignment
  double cap = 0;
  bool feeds_fp8 = false;
  bool fp8 = false;

  bool packed() const { return rows != std::accumulate(lengths.begin(), lengths.end(), 0); }
  int64_t cols() const { return heads.query_cols() + 2 * heads.key_cols(); }
};

struct AttentionResults {
  Floats out;
  Floats qkv_grad;
  Floats peaks;
};

/// One query against the keys that it sees, by the definition, in double precision.
inline void attend_one(const AttentionCase& c, const Floats& qkv, const Floats& grad, std::array<int64_t, 3> place,
                       AttentionResults& results) {
  const auto [start, row, head] = place;
  const int64_t size = c.heads.size;
  const int64_t q = row * c.cols() + head * size;
  const int64_t o = row * c.heads.query_cols() + head * size;
  const auto k = [&, key_head = head / (c.heads.queries / c.heads.keys)](int64_t key) {
    return key * c.cols() + c.heads.query_cols() + key_head * size;
  };
  const auto v = [&](int64_t key) { return k(key) + c.heads.key_cols(); };
  const double scale = 1 / std::sqrt(size);
  std::vector<double> weights;
  std::vector<double> pulls;
  std::vector<double> slopes;
  for (int64_t key = start; key <= row; ++key) {
    const double score = scale * std::inner_product(&qkv[q], &qkv[q] + size, &qkv[k(key)], 0.0);
    weights.push_back(std::exp(c.cap > 0 ? c.cap * std::tanh(score / c.cap) : score));
    slopes.push_back(c.cap > 0 ? std::pow(std::cosh(score / c.cap), -2) : 1);
    pulls.push_back(std::inner_product(&grad[o], &grad[o] + size, &qkv[v(key)], 0.0));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  results.peaks[head] = std::max(results.peaks[head], static_cast<float>(std::log(total)));
  const double mean_pull = std::inner_product(weights.begin(), weights.end(), pulls.begin(), 0.0) / total;
  for (int64_t key = start; key <= row; ++key) {
    const auto weight = static_cast<float>(weights[key - start] / total);
    const auto score_grad = static_cast<float>(scale * slopes[key - start] * weight * (pulls[key - start] - mean_pull));
    for (int64_t i = 0; i < size; ++i) {
      results.out[o + i] += weight * qkv[v(key) + i];
      results.qkv_grad[q + i] += score_grad * qkv[k(key) + i];
      results.qkv_grad[k(key) + i] += score_grad * qkv[q + i];
      results.qkv_grad[v(key) + i] += weight * grad[o + i];
    }
  }
}

inline AttentionResults by_definition(const AttentionCase& c, const Floats& qkv, const Floats& grad) {
  AttentionResults results{Floats(grad.size()), Floats(qkv.size()), Floats(c.heads.queries)};
  int64_t start = 0;
  for (const int32_t length : c.lengths) {
    for (int64_t row = start; row < start + length; ++row) {
      for (int64_t head = 0; head < c.heads.queries; ++head) {
        attend_one(c, qkv, grad, {c.window > 0 ? std::max(start, row + 1 - c.window) : start, row, head}, results);
      }
    }
    start += length;
  }
  return results;
}

inline std::array<Tensor, 3> split(const Heads& heads, const Tensor& qkv) {
  return {qkv.slice_cols(0, heads.query_cols()), qkv.slice_cols(heads.query_cols(), heads.key_cols()),
          qkv.slice_cols(heads.query_cols() + heads.key_cols(), heads.key_cols())};
}

/// Runs both directions.
inline AttentionResults attend(Bench& bench, const AttentionCase& c, const Tensor& qkv, const Tensor& grad) {
  std::vector<int32_t> starts{0};
  for (const int32_t length : c.lengths) starts.push_back(starts.back() + length);
  const Documents documents{std::ssize(c.lengths), *std::max_element(c.lengths.begin(), c.lengths.end()),
                            c.packed() ? bench.put(starts) : nullptr};
  const Tensor qkv_grad = bench.empty(c.dtype, c.rows, c.cols() + c.wider_grads).slice_cols(0, c.cols());
  const auto [q, k, v] = split(c.heads, qkv);
  const auto [q_grad, k_grad, v_grad] = split(c.heads, qkv_grad);
  const CausalAttention forward{c.heads,
                                documents,
                                q,
                                k,
                                v,
                                bench.empty(c.dtype, c.rows, q.cols),
                                bench.empty(DType::f32, 1, c.rows * c.heads.queries),
                                c.window,
                                static_cast<float>(c.cap),
                                c.fp8};
  bench.run(forward);
  const Tensor peaks = bench.of(DType::f32, 1, Floats(c.heads.queries));
  bench.run(CausalAttentionBackward{forward, grad, q_grad, k_grad, v_grad, c.feeds_fp8, peaks});
  return {bench.read(forward.out), bench.read(qkv_grad), bench.read(peaks)};
}

inline Tensor random_grad(Bench& bench, const AttentionCase& c) {
  const int64_t cols = c.heads.query_cols();
  return bench.random(c.dtype, c.rows, c.grad_shift + cols).slice_cols(c.grad_shift, cols);
}

}  // namespace octavo::testing
