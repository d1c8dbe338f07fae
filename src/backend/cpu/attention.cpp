#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/blas.h"
#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

/// Scores exist for this many queries at a time, so memory grows with the length and not with its square.
constexpr int64_t kQueryBlock = 32;

/// One key head of one document, with the query heads that it serves.
class Group {
 public:
  Group(const CausalAttention& op, int64_t index) : op_(op), size_(op.heads.size), key_head_(index % op.heads.keys) {
    const int64_t document = index / op.heads.keys;
    const int32_t* starts = op.documents.starts;
    start_ = starts != nullptr ? starts[document] : document * op.documents.longest;
    length_ = starts != nullptr ? starts[document + 1] - start_ : op.documents.longest;
    k_ = load_all(head_of(op.k, key_head_, 0, length_));
    v_ = load_all(head_of(op.v, key_head_, 0, length_));
  }

  void forward() const {
    for_each_block([&](const Block& block) {
      std::vector<float> weights = scores(block, load(op_.q, block));
      for (int64_t row = 0; row < block.rows; ++row) {
        const Row seen = visible(weights, block, row);
        const float highest = *std::max_element(seen.begin(), seen.end());
        for (float& score : seen) score = std::exp(score - highest);
        const auto total = static_cast<float>(std::accumulate(seen.begin(), seen.end(), 0.0));
        for (float& weight : seen) weight /= total;
        log_sum(block, row) = highest + std::log(total);
      }
      store(mix(block, weights, v_, 1), head_of(op_.out, block.head, block.first, block.rows));
    });
  }

  void backward(const CausalAttentionBackward& op) const {
    std::vector<float> k_grad(k_.size());
    std::vector<float> v_grad(v_.size());
    const float scale = op_.heads.softmax_scale();
    for_each_block([&](const Block& block) {
      const std::vector<float> q = load(op_.q, block);
      const std::vector<float> out = load(op_.out, block);
      const std::vector<float> grad = load(op.grad, block);
      std::vector<float> weights = scores(block, q);
      std::vector<float> score_grads = dots(block, grad, v_, 1);
      for (int64_t row = 0; row < block.rows; ++row) {
        const float* grad_row = &grad[row * size_];
        const auto mean = static_cast<float>(std::inner_product(grad_row, grad_row + size_, &out[row * size_], 0.0));
        const Row seen = visible(weights, block, row);
        const Row seen_grads = visible(score_grads, block, row);
        for (size_t key = 0; key < seen.size(); ++key) {
          const float slope = soft_cap_slope(seen[key], op_.cap);
          seen[key] = std::exp(seen[key] - log_sum(block, row));
          seen_grads[key] = seen[key] * (seen_grads[key] - mean) * slope;
        }
      }
      store(mix(block, score_grads, k_, scale), head_of(op.q_grad, block.head, block.first, block.rows));
      spread(block, score_grads, q, scale, k_grad);
      spread(block, weights, grad, 1, v_grad);
    });
    store(k_grad, head_of(op.k_grad, key_head_, 0, length_));
    store(v_grad, head_of(op.v_grad, key_head_, 0, length_));
  }

 private:
  struct Block {
    int64_t head;
    int64_t first;
    int64_t rows;
    int64_t keys;  ///< as many as its last query sees
  };

  template <class Visit>
  void for_each_block(Visit visit) const {
    const int64_t group_size = op_.heads.queries / op_.heads.keys;
    for (int64_t head = key_head_ * group_size; head < (key_head_ + 1) * group_size; ++head) {
      for (int64_t first = 0; first < length_; first += kQueryBlock) {
        const int64_t rows = std::min(kQueryBlock, length_ - first);
        visit(Block{head, first, rows, first + rows});
      }
    }
  }

  Tensor head_of(const Tensor& tensor, int64_t head, int64_t first, int64_t rows) const {
    return tensor.slice_rows(start_ + first, rows).slice_cols(head * size_, size_);
  }

  std::vector<float> load(const Tensor& tensor, const Block& block) const {
    return load_all(head_of(tensor, block.head, block.first, block.rows));
  }

  static void store(std::span<const float> values, const Tensor& to) {
    for (int64_t row = 0; row < to.rows; ++row) store_row(values.subspan(row * to.cols, to.cols), to, row);
  }

  float& log_sum(const Block& block, int64_t row) const {
    return op_.log_sums.as<float>()[(start_ + block.first + row) * op_.heads.queries + block.head];
  }

  /// The keys that one query sees. The rest of its row is zeroed.
  Row visible(std::vector<float>& matrix, const Block& block, int64_t row) const {
    const Row all = Row(matrix).subspan(row * block.keys, block.keys);
    const int64_t end = block.keys - block.rows + row + 1;
    const int64_t begin = op_.window > 0 ? std::max<int64_t>(end - op_.window, 0) : 0;
    std::fill(all.begin(), all.begin() + begin, 0.0F);
    std::fill(all.begin() + end, all.end(), 0.0F);
    return all.subspan(begin, end - begin);
  }

  std::vector<float> scores(const Block& block, const std::vector<float>& q) const {
    std::vector<float> all = dots(block, q, k_, op_.heads.softmax_scale());
    for (float& score : all) score = soft_capped(score, op_.cap);
    return all;
  }

  /// [queries, keys] = by_query · by_keyᵀ
  std::vector<float> dots(const Block& block, const std::vector<float>& by_query, const std::vector<float>& by_key,
                          float scale) const {
    std::vector<float> out(block.rows * block.keys);
    multiply({{by_query.data(), size_},
              {by_key.data(), size_, true},
              out.data(),
              block.keys,
              block.rows,
              block.keys,
              size_,
              scale});
    return out;
  }

  /// [queries, size] = matrix · by_key
  std::vector<float> mix(const Block& block, const std::vector<float>& matrix, const std::vector<float>& by_key,
                         float scale) const {
    std::vector<float> out(block.rows * size_);
    multiply(
        {{matrix.data(), block.keys}, {by_key.data(), size_}, out.data(), size_, block.rows, size_, block.keys, scale});
    return out;
  }

  /// [keys, size] += matrixᵀ · by_query
  void spread(const Block& block, const std::vector<float>& matrix, const std::vector<float>& by_query, float scale,
              std::vector<float>& out) const {
    multiply({{matrix.data(), block.keys, true},
              {by_query.data(), size_},
              out.data(),
              size_,
              block.keys,
              size_,
              block.rows,
              scale,
              true});
  }

  const CausalAttention& op_;
  int64_t size_;
  int64_t key_head_;
  int64_t start_ = 0;
  int64_t length_ = 0;
  std::vector<float> k_;
  std::vector<float> v_;
};

void zero_tail(const Documents& documents, const Tensor& tensor) {
  if (documents.starts == nullptr) return;
  const int64_t used = documents.starts[documents.count];
  execute(Fill{tensor.slice_rows(used, tensor.rows - used)});
}

void raise_peaks(const CausalAttention& op, float* peaks) {
  const Documents& documents = op.documents;
  const int64_t rows = documents.starts != nullptr ? documents.starts[documents.count] : op.q.rows;
  for (int64_t index = 0; index < rows * op.heads.queries; ++index) {
    float& peak = peaks[index % op.heads.queries];
    peak = std::max(peak, op.log_sums.as<float>()[index]);
  }
}

}  // namespace

void execute(const CausalAttention& op) {
  parallel_for(op.documents.count * op.heads.keys, [&](int64_t index) { Group(op, index).forward(); });
  zero_tail(op.documents, op.out);
  if (op.cast.out.wanted()) execute(op.cast);
}

void execute(const CausalAttentionBackward& op) {
  const CausalAttention& forward = op.forward;
  parallel_for(forward.documents.count * forward.heads.keys,
               [&](int64_t index) { Group(forward, index).backward(op); });
  for (const Tensor& grad : {op.q_grad, op.k_grad, op.v_grad}) zero_tail(forward.documents, grad);
  if (op.peaks) raise_peaks(forward, op.peaks.as<float>());
}

}  // namespace octavo::cpu
