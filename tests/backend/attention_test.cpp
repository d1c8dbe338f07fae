#include <numeric>

#include "backend/bench.h"

namespace octavo::testing {
namespace {

struct AttentionCase {
  DType dtype;
  Heads heads;
  std::vector<int32_t> lengths;
  int64_t rows;  ///< more than the lengths add up to makes the documents packed
  int64_t window = 0;
  int64_t wider_grads = 0;  ///< extra columns in the stride of the gradients
  int64_t grad_shift = 0;   ///< columns by which the output's gradient is out of alignment
  double cap = 0;

  bool packed() const { return rows != std::accumulate(lengths.begin(), lengths.end(), 0); }
  int64_t cols() const { return heads.query_cols() + 2 * heads.key_cols(); }
};

struct AttentionResults {
  Floats out;
  Floats qkv_grad;
};

/// One query against the keys that it sees, by the definition, in double precision.
void attend_one(const AttentionCase& c, const Floats& qkv, const Floats& grad, std::array<int64_t, 3> place,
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

AttentionResults by_definition(const AttentionCase& c, const Floats& qkv, const Floats& grad) {
  AttentionResults results{Floats(grad.size()), Floats(qkv.size())};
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

std::array<Tensor, 3> split(const Heads& heads, const Tensor& qkv) {
  return {qkv.slice_cols(0, heads.query_cols()), qkv.slice_cols(heads.query_cols(), heads.key_cols()),
          qkv.slice_cols(heads.query_cols() + heads.key_cols(), heads.key_cols())};
}

class AttentionTest : public OnEachDevice {};

TEST_P(AttentionTest, MatchesTheDefinitionInBothDirections) {
  for (const AttentionCase& c :
       std::vector<AttentionCase>{{DType::bf16, {4, 2, 64}, {160, 160}, 320},
                                  {DType::bf16, {2, 2, 128}, {77, 77, 77}, 231},
                                  // Whole tiles of Hopper's backward kernel: one, an even and an odd number.
                                  {DType::bf16, {2, 2, 64}, {128, 128, 128}, 384},
                                  {DType::bf16, {1, 1, 128}, {128}, 128},
                                  {DType::bf16, {6, 2, 64}, {256, 256}, 512, 0, 64},
                                  {DType::bf16, {4, 2, 128}, {384, 384}, 768},
                                  {DType::bf16, {2, 1, 64}, {640}, 640},
                                  {DType::bf16, {3, 1, 24}, {21}, 21},
                                  {DType::bf16, {3, 3, 10}, {19, 19}, 38},
                                  {DType::bf16, {4, 2, 32}, {40, 1, 0, 66, 0}, 120},
                                  {DType::bf16, {4, 4, 64}, {3, 200, 17, 129, 1, 0}, 351},
                                  {DType::bf16, {4, 1, 128}, std::vector<int32_t>(40, 7), 300},
                                  {DType::bf16, {4, 2, 64}, {256, 256}, 512, 70},
                                  {DType::bf16, {2, 1, 32}, {50, 50}, 100, 5},
                                  {DType::bf16, {4, 2, 64}, {150, 20, 90}, 270, 33},
                                  {DType::bf16, {4, 2, 32}, {30, 41}, 80, 0, 64},
                                  {DType::bf16, {4, 2, 32}, {40, 40}, 80, 0, 64},
                                  {DType::bf16, {3, 1, 8}, {9, 31, 17}, 58},
                                  {DType::bf16, {2, 2, 80}, {35, 16, 16, 2}, 133},
                                  // Long enough for cuDNN.
                                  {DType::bf16, {2, 1, 32}, {3, 1100, 17, 0}, 1130},
                                  {DType::bf16, {1, 1, 64}, {1030, 90}, 1121, 33},
                                  {DType::bf16, {2, 1, 16}, {30, 1041}, 1080, 0, 64},
                                  // cuDNN takes the forward pass alone.
                                  {DType::bf16, {4, 2, 32}, {40, 40, 40}, 120, 0, 0, 1},
                                  {DType::bf16, {2, 1, 16}, {30, 1041}, 1080, 0, 0, 1},
                                  // Wide heads.
                                  {DType::bf16, {4, 2, 256}, {192, 192}, 384},
                                  {DType::bf16, {2, 1, 256}, {300}, 300, 70},
                                  {DType::bf16, {2, 1, 256}, {3, 90, 17, 0}, 120, 33},
                                  {DType::bf16, {2, 1, 256}, {30, 600}, 640, 100},
                                  {DType::bf16, {4, 2, 256}, {130, 1, 0, 300, 64}, 770},
                                  {DType::bf16, {2, 1, 256}, {40, 40}, 80, 0, 0, 1},
                                  {DType::bf16, {2, 1, 192}, {70, 70}, 140, 33},
                                  {DType::bf16, {2, 1, 248}, {3, 90, 17, 0}, 120, 0, 0, 0, 1.5},
                                  {DType::bf16, {2, 2, 96}, {130, 130}, 260},
                                  {DType::bf16, {2, 2, 96}, {3, 90, 17, 0}, 120},
                                  {DType::bf16, {1, 1, 96}, {30, 600}, 640, 100},
                                  // Soft caps.
                                  {DType::bf16, {4, 2, 256}, {192, 192}, 384, 0, 0, 0, 1.5},
                                  {DType::bf16, {2, 1, 128}, {256, 256}, 512, 70, 0, 0, 1.5},
                                  {DType::bf16, {2, 1, 256}, {3, 90, 17, 0}, 120, 33, 0, 0, 1.5},
                                  {DType::bf16, {2, 1, 256}, {30, 600}, 640, 100, 0, 0, 1.5},
                                  {DType::bf16, {2, 1, 64}, {600, 90, 0}, 700, 0, 0, 0, 50},
                                  {DType::f32, {2, 1, 14}, {45, 3}, 50, 4, 0, 0, 1.5},
                                  // More documents than cuDNN can launch.
                                  {DType::bf16, {1, 1, 8}, std::vector<int32_t>(65536, 2), 131072},
                                  {DType::f32, {2, 1, 14}, {45, 3}, 50, 4},
                                  {DType::f32, {6, 2, 14}, {5, 37, 0}, 50},
                                  {DType::f32, {1, 1, 256}, {1, 1}, 2}}) {
    SCOPED_TRACE(::testing::Message() << c.rows << " rows, head size " << c.heads.size << ", window " << c.window
                                      << ", cap " << c.cap);
    Bench bench(backend());
    std::vector<int32_t> starts{0};
    for (const int32_t length : c.lengths) starts.push_back(starts.back() + length);
    const Documents documents{std::ssize(c.lengths), *std::max_element(c.lengths.begin(), c.lengths.end()),
                              c.packed() ? bench.put(starts) : nullptr};
    const Tensor qkv = bench.random(c.dtype, c.rows, c.cols());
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
                                  static_cast<float>(c.cap)};
    const Tensor grad = bench.random(c.dtype, c.rows, c.grad_shift + q.cols).slice_cols(c.grad_shift, q.cols);
    const CausalAttentionBackward backward{forward, grad, q_grad, k_grad, v_grad};
    bench.run(forward);
    bench.run(backward);

    const AttentionResults expected = by_definition(c, bench.read(qkv), bench.read(backward.grad));
    EXPECT_LT(relative_error(bench.read(forward.out), expected.out), tolerance_of(c.dtype));
    // The gradients start from the rounded output, and so round twice.
    EXPECT_LT(relative_error(bench.read(qkv_grad), expected.qkv_grad), 2 * tolerance_of(c.dtype));
  }
}

OCTAVO_ON_EACH_DEVICE(AttentionTest);

}  // namespace
}  // namespace octavo::testing
