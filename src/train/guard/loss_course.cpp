#include "train/guard/loss_course.h"

#include "core/statistics.h"

namespace octavo {
namespace {

constexpr size_t kWindow = 30;
constexpr size_t kStepsInLevel = 10;

// The ceiling lies above the level by the largest of these, and of the excursions' ninth decile.
constexpr double kDeviations = 4;
constexpr double kShare = 0.2;
constexpr double kNats = 0.3;

constexpr size_t kStepsToGuessHeadroom = 3;

// A higher rate undoes some of what a lower one has gained.
constexpr double kMarginsAfterChange = 3;
constexpr size_t kStepsToSettle = 50;

double least_margin(double level) { return std::max(kShare * std::abs(level), kNats); }

void push(std::deque<double>& values, double value, size_t most) {
  values.push_back(value);
  if (values.size() > most) values.pop_front();
}

/// From the differences between neighbours, which a falling trend hardly widens.
double noise_of(const std::deque<double>& losses) {
  std::vector<double> differences;
  for (size_t i = 1; i < losses.size(); ++i) differences.push_back(std::abs(losses[i] - losses[i - 1]));
  return mean_of(differences) / 1.128;  // its expected value for a standard normal
}

/// Uneven batches have far more high losses than their noise suggests.
double ninth_decile(const std::deque<double>& values) {
  std::vector<double> sorted(values.begin(), values.end());
  const auto place = sorted.begin() + std::ssize(sorted) * 9 / 10;
  std::ranges::nth_element(sorted, place);
  return *place;
}

}  // namespace

double LossCourse::level() const { return median_of({recent_.begin(), recent_.end()}); }

bool LossCourse::add(double loss) {
  if (pending_.size() < kMemory) pending_.push_back(loss);
  if (!has_own_level_) anchor(loss);
  if (loss > ceiling_) return false;
  for (const double passed : pending_) take(passed);
  pending_.clear();
  return true;
}

void LossCourse::restart() {
  if (count_ == 0) return;
  LossCourse next(0);
  next.start_ = std::isfinite(ceiling_) ? ceiling_ - margin_ : ceiling_;
  next.margin_ = unsettled_ > 0 && excursions_.empty() ? margin_ : kMarginsAfterChange * margin_;
  next.unsettled_ = kStepsToSettle;
  *this = next;
}

void LossCourse::anchor(double loss) {
  if (count_ < (headroom_ ? 1 : kStepsToGuessHeadroom)) start_ = std::max(start_, loss + headroom_.value_or(0));
  if (unsettled_ > 0) {
    margin_ = std::max(margin_, kMarginsAfterChange * least_margin(start_));
  } else if (headroom_ || count_ == 0) {
    margin_ = least_margin(start_);
  } else {
    std::deque<double> seen = recent_;
    seen.insert(seen.end(), pending_.begin(), pending_.end());
    margin_ = std::max(least_margin(start_), kDeviations * noise_of(seen));
  }
  ceiling_ = start_ + margin_;
}

void LossCourse::take(double loss) {
  push(recent_, loss, kWindow);
  if (!levels_.empty()) push(excursions_, loss - std::ranges::min(levels_), kMemory);
  ++count_;
  if (count_ % kStepsInLevel != 0 || count_ <= unsettled_) return;
  push(levels_, level(), kMemory / kStepsInLevel);
  if (excursions_.empty()) return;
  // Or a rise within the first steps would become the level.
  if (!has_own_level_ && unsettled_ == 0) levels_.front() = std::min(levels_.front(), start_);
  const double lowest = std::ranges::min(levels_);
  margin_ = std::max({kDeviations * noise_of(recent_), least_margin(lowest), ninth_decile(excursions_)});
  ceiling_ = lowest + margin_;
  has_own_level_ = true;
}

}  // namespace octavo
