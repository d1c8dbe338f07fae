#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace octavo {

/// What all micro-batches of a run have in common, so that one memory plan and one set of graphs serves them.
struct BatchShape {
  int64_t tokens = 0;      ///< room, which a batch need not fill
  int64_t longest = 0;     ///< document
  int64_t documents = 0;   ///< at most
  bool equal_rows = true;  ///< every document but the last is `longest` long, which lets attention be dense

  static BatchShape rows(int64_t count, int64_t length) { return {count * length, length, count, true}; }

  /// With room for a multiple of so many tokens.
  BatchShape in_units_of(int64_t unit) const {
    return tokens % unit == 0 ? *this : BatchShape{(tokens / unit + 1) * unit, longest, documents, false};
  }
};

/// One micro-batch: documents packed end to end. Attention stays within a document, and positions restart with it.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;  ///< the token to predict at each place
  std::vector<float> weights;    ///< of each prediction in the loss; zero leaves it out of the head altogether
  std::vector<int32_t> lengths;  ///< of the documents

  /// For a rank that has no rows left, but must go through the layers with the others.
  static Batch filler() { return {{0}, {0}, {0}, {1}}; }

  /// Adds a document in which the tokens from `answer` on are predicted.
  void add_answered(const std::vector<int32_t>& ids, size_t answer) {
    add_text(ids);
    std::fill_n(weights.end() - lengths.back(), answer - 1, 0.0F);
  }

  /// Adds a document in which every token but the last predicts the next.
  void add_text(const std::vector<int32_t>& ids) {
    tokens.insert(tokens.end(), ids.begin(), ids.end() - 1);
    targets.insert(targets.end(), ids.begin() + 1, ids.end());
    weights.resize(tokens.size(), 1.0F);
    lengths.push_back(static_cast<int32_t>(ids.size() - 1));
  }
};

}  // namespace octavo
