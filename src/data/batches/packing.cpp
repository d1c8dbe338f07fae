#include "data/batches/packing.h"

#include <map>
#include <optional>
#include <set>

#include "data/batches/shuffle.h"

namespace octavo {
namespace {

constexpr int64_t kWindowPieces = 4096;
/// How many of the oldest are tried before the best fit is taken.
constexpr int kTries = 32;

/// The next few thousand pieces of the shuffled order. Each is known by its place in that order.
class Window {
 public:
  Window(std::span<const Piece> pieces, uint64_t key) : pieces_(pieces), order_(std::ssize(pieces), key) {
    int64_t tokens = 0;
    for (const Piece& piece : pieces) tokens += piece.length;
    wide_gap_ = pieces.empty() ? 0 : 2 * tokens / std::ssize(pieces);
    refill();
  }

  bool empty() const { return waiting_.empty(); }
  int64_t oldest() const { return waiting_.begin()->first; }

  /// The oldest that leaves a gap which others can fill, or else the longest that fits.
  std::optional<int64_t> choose(int64_t room) const {
    const auto too_long = by_length_.lower_bound({room + 1, 0});
    if (too_long == by_length_.begin()) return std::nullopt;
    auto next = waiting_.begin();
    for (int tries = 0; tries < kTries && next != waiting_.end(); ++tries, ++next) {
      const int64_t gap = room - next->second.length;
      if (gap == 0 || gap >= wide_gap_ || (gap > 0 && has_other(gap, next->first))) return next->first;
    }
    return by_length_.lower_bound({std::prev(too_long)->first, 0})->second;
  }

  Piece take(int64_t place) {
    const Piece piece = waiting_.extract(place).mapped();
    by_length_.erase({int64_t{piece.length}, place});
    refill();
    return piece;
  }

 private:
  bool has_other(int64_t length, int64_t place) const {
    auto found = by_length_.lower_bound({length, 0});
    if (found != by_length_.end() && found->second == place) ++found;
    return found != by_length_.end() && found->first == length;
  }

  void refill() {
    for (; std::ssize(waiting_) < kWindowPieces && entered_ < std::ssize(pieces_); ++entered_) {
      const Piece piece = pieces_[order_(entered_)];
      waiting_.emplace_hint(waiting_.end(), entered_, piece);
      by_length_.emplace(int64_t{piece.length}, entered_);
    }
  }

  std::span<const Piece> pieces_;
  Permutation order_;
  int64_t wide_gap_ = 0;  ///< takes several pieces, so there will be a choice of ways to fill it
  int64_t entered_ = 0;
  std::map<int64_t, Piece> waiting_;
  std::set<std::pair<int64_t, int64_t>> by_length_;  ///< and then by place
};

}  // namespace

Packing pack_rows(std::span<const Piece> pieces, int64_t room, uint64_t key) {
  Packing packing;
  packing.pieces.reserve(pieces.size());
  for (Window window(pieces, key); !window.empty();) {
    int64_t left = room;
    // Each row starts with the oldest, so that pieces which fit badly cannot fill the window.
    for (std::optional<int64_t> place = window.oldest(); place; place = window.choose(left)) {
      left -= packing.pieces.emplace_back(window.take(*place)).length;
    }
    packing.row_starts.push_back(std::ssize(packing.pieces));
  }
  return packing;
}

}  // namespace octavo
