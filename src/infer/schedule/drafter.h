#pragma once

#include <algorithm>
#include <cmath>

#include "infer/schedule/ngram_index.h"
#include "infer/schedule/step_plan.h"

namespace octavo {

/// How many draft tokens are worth trying for one request, by how its earlier ones fared.
///
/// N-grams cost nothing to check against the output, so they are used only once they have been right. A draft model has
/// to run to be judged, so it is used until it has proved wrong. Its cache then falls behind, and so it stays off.
class Drafter {
 public:
  explicit Drafter(DraftSource source)
      : source_(source), hit_rate_(source == DraftSource::model ? kModelsFirstRate : 0) {}

  /// Whether a draft model must read its tokens.
  bool uses_model() const { return source_ == DraftSource::model; }
  void drop_model() {
    if (uses_model()) source_ = DraftSource::none;
  }
  /// Of its next token's being foreseen.
  double hit_rate() const { return source_ == DraftSource::none ? 0 : hit_rate_; }

  /// Up to `most`, of the sequence's next tokens. Those that a model is to fill in are 0.
  std::vector<int32_t> propose(std::span<const int32_t> tokens, int64_t most) {
    // Each counts only if all before it were right.
    int64_t count = 0;
    while (count < most && std::pow(hit_rate(), count + 1) >= kLeastChance) ++count;
    return uses_model() || count == 0 ? std::vector<int32_t>(count) : index_.continuation(tokens, count);
  }

  /// Takes the output's next token, and the draft token for its place or else −1.
  void observe(std::span<const int32_t> before, int32_t token, int32_t drafted) {
    if (source_ == DraftSource::ngram) {
      const std::vector<int32_t> foreseen = index_.continuation(before, 1);
      learn(!foreseen.empty() && foreseen.front() == token, kNgramMemory);
    } else if (uses_model() && drafted >= 0) {
      learn(drafted == token, kModelMemory);
      if (hit_rate_ < kModelsLeastRate) drop_model();
    }
  }

 private:
  static constexpr double kLeastChance = 0.1;
  static constexpr double kModelsFirstRate = 0.75;
  static constexpr double kModelsLeastRate = 0.2;
  // In tokens. Copied passages come and go quickly, and a model's rate is steady.
  static constexpr double kNgramMemory = 6;
  static constexpr double kModelMemory = 16;

  void learn(bool was_right, double memory) { hit_rate_ += ((was_right ? 1 : 0) - hit_rate_) / memory; }

  DraftSource source_;
  double hit_rate_;
  NgramIndex index_;
};

}  // namespace octavo
