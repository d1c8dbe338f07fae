#pragma once

#include "infer/schedule/ngram_index.h"
#include "infer/schedule/step_plan.h"

namespace octavo {

/// How many draft tokens are worth trying for one request, by how its earlier ones fared.
///
/// N-grams cost nothing to check against the output, so they are used only once they have been right. A draft model has
/// to run to be judged, so it is used until it has proved wrong. Its cache then falls behind, and so it stays off.
class Drafter {
 public:
  /// A draft token is worth a row of the step if it and all before it have this chance of being accepted.
  static constexpr double kLeastChance = 0.1;

  /// Keeps a view of `end_tokens`.
  Drafter(DraftSource source, std::span<const int32_t> end_tokens);

  /// Whether a draft model must read its tokens.
  bool uses_model() const { return source_ == DraftSource::model; }
  void drop_model() {
    if (uses_model()) source_ = DraftSource::none;
  }
  /// Of its next token's being foreseen.
  double hit_rate() const { return source_ == DraftSource::none ? 0 : hit_rate_; }

  /// Starts a step's chain of draft tokens. N-grams give up to `most`; a model gets that many zeros to fill in.
  std::vector<int32_t> propose(std::span<const int32_t> tokens, int64_t most);
  /// Takes the draft model's next token.
  void extend_chain(Choice drafted);
  /// That the chain and so many further tokens would all be accepted. Nothing follows an end token.
  double chance_with(int further) const;
  /// The chain's first tokens that are worth a row.
  int32_t worth_verifying() const { return worth_verifying_; }

  /// Takes the output's next token.
  void observe(std::span<const int32_t> before, int32_t token);

 private:
  DraftSource source_;
  std::span<const int32_t> end_tokens_;
  double hit_rate_;
  double doubt_;  ///< the probability that the draft model has lately left to other tokens than its choice
  NgramIndex index_;
  std::vector<Choice> chain_;  ///< less the tokens that have been observed
  double chance_ = 1;
  int32_t worth_verifying_ = 0;
};

}  // namespace octavo
