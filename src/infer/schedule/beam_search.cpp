#include "infer/schedule/beam_search.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace octavo {

bool BeamSearch::offer(int64_t beam, std::span<const Choice> likeliest) {
  for (const Choice& token : likeliest) offers_.push_back({beams_[beam].score + token.log_probability, beam, token});
  return ++offered_ == beams_.size();
}

bool BeamSearch::is_end(int32_t id) const {
  return std::ranges::find(request_.end_tokens, id) != request_.end_tokens.end();
}

void BeamSearch::finish(Beam beam) {
  beam.score /= std::pow(beam.tokens.size(), request_.length_penalty);
  const auto place = std::ranges::upper_bound(finished_, beam.score, std::greater(), &Beam::score);
  finished_.insert(place, std::move(beam));
  if (std::ssize(finished_) > request_.beams) finished_.pop_back();
}

std::vector<BeamSearch::Branch> BeamSearch::advance() {
  std::ranges::sort(offers_, {}, [](const Offer& o) { return std::tuple(-o.score, o.parent, o.token.id); });
  const int64_t length = std::ssize(beams_.front().tokens) + 1;
  std::vector<Beam> next;
  std::vector<Branch> branches;
  for (int64_t rank = 0; rank < std::ssize(offers_) && std::ssize(next) < request_.beams; ++rank) {
    const Offer& offer = offers_[rank];
    const bool ends = is_end(offer.token.id) || length == request_.max_tokens;
    if (ends && rank >= request_.beams) continue;
    Beam beam{beams_[offer.parent].tokens, offer.score};
    beam.tokens.push_back(offer.token);
    if (ends) {
      finish(std::move(beam));
    } else {
      next.push_back(std::move(beam));
      branches.push_back({offer.parent, offer.token.id});
    }
  }
  forget_offers();
  beams_ = std::move(next);
  if (beams_.empty() || finished_.empty()) return branches;
  // A sum only falls, so this is the most that any beam can come to.
  const int64_t kindest_length = request_.length_penalty > 0 ? request_.max_tokens : length + 1;
  if (beams_.front().score / std::pow(kindest_length, request_.length_penalty) < finished_.front().score) return {};
  if (std::ssize(finished_) < request_.beams) return branches;
  const bool may_improve = beams_.front().score / std::pow(length, request_.length_penalty) > finished_.back().score;
  return may_improve ? branches : std::vector<Branch>{};
}

Update BeamSearch::best() const {
  Update update;
  for (const Choice& token : finished_.front().tokens) update.tokens.push_back({token});
  update.finish = is_end(update.tokens.back().id) ? Finish::end_token : Finish::length;
  return update;
}

}  // namespace octavo
