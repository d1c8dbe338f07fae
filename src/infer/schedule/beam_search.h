#pragma once

#include <span>

#include "infer/schedule/request.h"

namespace octavo {

/// Chooses among beams as transformers does by default, but stops once its best cannot be beaten. It knows nothing of
/// their pages.
class BeamSearch {
 public:
  struct Branch {
    int64_t parent;
    int32_t token;
  };

  /// Keeps a reference to `request`.
  explicit BeamSearch(const Request& request) : request_(request) {}

  /// How many of each beam's likeliest tokens are enough to choose from.
  int64_t candidates() const { return request_.beams + std::ssize(request_.end_tokens); }

  /// Takes those of one beam. Returns whether every beam has them now.
  bool offer(int64_t beam, std::span<const Choice> likeliest);
  void forget_offers() { offers_.clear(), offered_ = 0; }

  /// The next beams. None if the search is over.
  std::vector<Branch> advance();
  /// Once it is.
  Update best() const;

 private:
  struct Beam {
    std::vector<Choice> tokens;
    double score = 0;  ///< the sum of their log-probabilities; once finished, over the length's power
  };

  struct Offer {
    double score;
    int64_t parent;
    Choice token;
  };

  bool is_end(int32_t id) const;
  void finish(Beam beam);

  const Request& request_;
  std::vector<Beam> beams_ = std::vector<Beam>(1);
  std::vector<Beam> finished_;  ///< the best first
  std::vector<Offer> offers_;
  size_t offered_ = 0;
};

}  // namespace octavo
