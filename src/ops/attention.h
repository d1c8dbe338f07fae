#pragma once

#include <cmath>

#include "ops/cast.h"
#include "ops/soft_cap.h"

namespace octavo {

constexpr int64_t kLargestHeadSize = 256;

struct Heads {
  int64_t queries = 0;
  int64_t keys = 0;  ///< each key and value head serves queries / keys neighbouring query heads
  int64_t size = 0;

  constexpr int64_t query_cols() const { return queries * size; }
  constexpr int64_t key_cols() const { return keys * size; }
  float softmax_scale() const { return 1.0F / std::sqrt(static_cast<float>(size)); }
};

/// That a query of a document of this length sees. Without a window that is half a square.
inline double mean_keys(double length, int64_t window) {
  const double most = window > 0 ? std::fmin(static_cast<double>(window), length) : length;
  return most * (1 - most / (2 * std::fmax(length, 1)));
}

/// How rows of tokens divide into documents. Attention never crosses from one to another.
struct Documents {
  int64_t count = 0;
  int64_t longest = 0;
  /// On the device, `count` + 1 offsets, where spare documents are empty. Null if all are `longest` long.
  const int32_t* starts = nullptr;
};

/// The first row of a document, or with `documents.count` the end of the last.
OCTAVO_PORTABLE int64_t start_of(const Documents& documents, int64_t index, int64_t rows) {
  const int64_t start = documents.starts != nullptr ? documents.starts[index] : index * documents.longest;
  return start < rows ? start : rows;
}

/// Causal attention. Rows of `out` past the last document are zeroed.
struct CausalAttention {
  Heads heads;
  Documents documents;
  Tensor q;
  Tensor k;
  Tensor v;
  Tensor out;
  Tensor log_sums;     ///< FP32 [1, rows × query heads], in an order of the back end's choice
  int64_t window = 0;  ///< a query sees this many keys, its own included; 0 for all
  float cap = 0;       ///< a soft cap on the scaled scores
  bool fp8 = false;  ///< the products may take 8-bit operands, in both directions, where the back end has such kernels
  Cast cast;         ///< optional: of `out`, afterwards

  void check() const;
};

/// Rows of the gradients past the last document are zeroed.
struct CausalAttentionBackward {
  CausalAttention forward;
  Tensor grad;  ///< of `forward.out`
  Tensor q_grad;
  Tensor k_grad;
  Tensor v_grad;
  bool feeds_fp8 = false;  ///< the gradients are cast to FP8 next, so their sums may round to BF16 on the way
  /// Optional, FP32 [1, query heads]: rises to each head's largest log-sum. That exceeds its largest score by no more
  /// than the log of a document's length.
  Tensor peaks;

  void check() const;
};

}  // namespace octavo
