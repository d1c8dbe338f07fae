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

constexpr double kNatsAfterChange = 2;
constexpr size_t kStepsToSettle = 50;

void push(std::deque<double>& values, double value, size_t most) {
  values.push_back(value);
  if (values.size() > most) values.pop_front();
}

/// From the differences between neighbours, which a falling trend hardly widens.
double noise_of(const std::deque<double>& losses) {
  std::vector<double> differences;
  for (size_t i = 1; i < losses.size(); ++i) differences.push_back(std::abs(losses[i] - losses[i - 1]));
  return mean_of(differences) / 1.128;  // what that is of normal draws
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
  if (!ceiling_) ceiling_ = (1 + 2 * kShare) * std::max(loss, guessing_) + kNats;
  if (pending_.size() < kMemory) pending_.push_back(loss);
  if (loss > *ceiling_) return false;
  for (const double passed : pending_) take(passed);
  pending_.clear();
  return true;
}

void LossCourse::restart() {
  if (!ceiling_) return;
  const double roomy = *ceiling_ + std::abs(*ceiling_) + kNatsAfterChange;
  *this = LossCourse(guessing_);
  ceiling_ = roomy;
  unsettled_ = kStepsToSettle;
}

void LossCourse::take(double loss) {
  push(recent_, loss, kWindow);
  if (!levels_.empty()) push(excursions_, loss - std::ranges::min(levels_), kMemory);
  ++count_;
  if (count_ % kStepsInLevel != 0 || count_ <= unsettled_) return;
  push(levels_, level(), kMemory / kStepsInLevel);
  if (excursions_.empty()) return;
  const double lowest = std::ranges::min(levels_);
  ceiling_ =
      lowest + std::max({kDeviations * noise_of(recent_), kShare * std::abs(lowest), kNats, ninth_decile(excursions_)});
}

}  // namespace octavo
